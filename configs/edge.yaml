# One node that serves Claude Code through its real TUI. docs/configuration.md has every key.
listen: 127.0.0.1:7700        # nodes dial this
data_dir: data/edge           # relative paths start at this file
lost_after_sec: 3600
api:
  listen: 127.0.0.1:7701      # its token is made at first start, in data/edge/api-token
console:
  adapter: cli
  model: claude
  timeout_sec: 120
nodes:
  - alias: local-node
    token: changeme           # this one is accepted on loopback only
    max_runs: 8               # more wait in a queue
    runtime:
      workspace_root: work    # on the node, from its data_dir
    adapters:
      mock: {enabled: true}
      cli:
        enabled: true
        profiles:
          claude:
            command: claude
            args: []
            env: []
            persistent: true
            terminal: true
            response_idle_timeout_ms: 1500
            startup_idle_timeout_ms: 300
