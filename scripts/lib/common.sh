# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the checkout's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# shellcheck disable=SC2034
gpu_platforms=(hopper ampere volta cdna2 cdna3 bi-v100)

say() { printf '\n== %s\n' "$*" >&2; }

# stage NAME COMMAND...: runs it. The script ends with a table of its stages' times, also when one fails.
stage_names=() stage_starts=()
stage() {
  trap print_stage_times EXIT
  stage_names+=("$1") stage_starts+=("$SECONDS")
  say "$1, after $SECONDS s"
  "${@:2}"
}

print_stage_times() {
  local index
  say "Seconds"
  for index in "${!stage_names[@]}"; do
    printf '%6d  %s\n' $((${stage_starts[index + 1]:-$SECONDS} - stage_starts[index])) "${stage_names[index]}"
  done >&2
  printf '%6d  in all\n' "$SECONDS" >&2
}

refuse() {
  printf '%s: %s\n' "$(basename "$0")" "$*" >&2
  exit 2
}

# The calling script's opening comment.
usage() { sed -n '2,/^$/s/^# \{0,1\}//p' "$0"; }

require_platform() {
  [[ $1 != */* && -f platforms/$1/platform.cmake ]] ||
    refuse "unknown platform '$1'; the platforms are cpu ${gpu_platforms[*]}"
}

# The first NVIDIA card's compute capability, or nothing.
nvidia_capability() {
  nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -m1 -E '^[0-9]+\.[0-9]+$' || true
}

# The platform of this machine's first GPU, or cpu.
detect_platform() {
  local amd
  amd=$(cat /sys/class/kfd/kfd/topology/nodes/*/properties 2>/dev/null | awk '$1 == "gfx_target_version" && $2 {print $2; exit}' || true)
  if ixsmi -L 2>/dev/null | grep BI-V100 >/dev/null; then
    echo bi-v100
    return
  fi
  case "$(nvidia_capability)/$amd" in
    9.0/*) echo hopper ;;
    8.*/*) echo ampere ;;
    7.0/*) echo volta ;;
    */90010) echo cdna2 ;;
    */90402) echo cdna3 ;;
    /) echo cpu ;;
    *)
      echo "This machine's GPU is not of any platform here, so the CPU is used." >&2
      echo cpu
      ;;
  esac
}

# Sets `platform` and `setup_flags` from the options that scripts/run and scripts/test share, and `rest` to the others.
# shellcheck disable=SC2034
read_common_options() {
  platform="" setup_flags=() rest=()
  while (($#)); do
    case $1 in
      -h | --help) usage && exit 0 ;;
      --no-install) setup_flags=(--no-install) ;;
      --platform)
        (($# > 1)) || refuse "--platform needs a name"
        platform=$2
        shift
        ;;
      *) rest+=("$1") ;;
    esac
    shift
  done
  platform=${platform:-$(detect_platform)}
  require_platform "$platform"
}
