#!/bin/sh
# Builds iop-edge if needed, and becomes it, with configs/edge.yaml. IOP_PROFILE=dev takes the debug build.
exec "$(dirname "$(readlink -f "$0")")/launch" edge "$@"
