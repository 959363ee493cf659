# All else about this node is in its entry in edge.yaml.
edge: 127.0.0.1:7700
token: changeme
data_dir: data/node
