#!/bin/sh
# Builds iop-node if needed, and becomes it, with configs/node.yaml. IOP_PROFILE=dev takes the debug build.
exec "$(dirname "$(readlink -f "$0")")/launch" node "$@"
