# `iop check edge.yaml` checks this file.
listen: 127.0.0.1:7700        # nodes dial this; 0.0.0.0:7700 lets other machines in
data_dir: data/edge           # relative paths start at this file
api:
  listen: 127.0.0.1:7701      # its token is made at first start, in api-token in data_dir
  # public_url: https://desk.example.ts.net   # where a phone reaches the dashboard
# notify:
#   - ntfy: https://ntfy.sh/a-topic-that-nobody-guesses
console:
  timeout_sec: 1800
  # target: cli/claude        # absent: the first agent on offer

nodes:
  - alias: local-node
    token: changeme
    max_runs: 8               # more wait in a queue
    runtime:
      workspace_root: work    # where agents work: on the node, from its data_dir, or a full path
      # any_folder: true      # they may also work in any folder where `iop run` is typed

    # With no `adapters`, the node offers the mock and the agents on its PATH.
    # adapters:
    #   cli:
    #     profiles:
    #       claude: {agent: claude}
    #       careful: {agent: codex, approvals: ask}
