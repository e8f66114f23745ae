# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the checkout's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# setting PLATFORM NAME: what its platform.cmake sets ANYWARP_NAME to, on a line of its own.
setting() { sed -n "s/^set(ANYWARP_$2 \(.*\))$/\1/p" "platforms/$1/platform.cmake"; }

gpu_platforms=()
for folder in platforms/*/; do
  folder=$(basename "$folder")
  [[ ! -f platforms/$folder/platform.cmake || -z $(setting "$folder" CARDS) ]] || gpu_platforms+=("$folder")
done
unset folder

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

# This machine's GPUs, one a line: the chip as its driver names it, and then the card.
list_gpus() {
  nvidia-smi --query-gpu=compute_cap,name --format=csv,noheader 2>/dev/null | sed -nE 's/^([0-9]+)\.([0-9]),/sm_\1\2/p' || true
  cat /sys/class/kfd/kfd/topology/nodes/*/properties 2>/dev/null |
    awk '$1 == "gfx_target_version" && $2 {printf "gfx%d%x%x an AMD GPU\n", $2 / 10000, $2 / 100 % 100, $2 % 100}' || true
  ixsmi -L 2>/dev/null | sed -nE '/BI-V100/{s/.*/ivcore10 Iluvatar BI-V100/p;d}; s/^GPU [0-9]+: ([^(]*[^( ]).*/ivcore \1/p' || true
}

# The platform of this machine's first GPU that has one, or cpu if there is no GPU at all.
detect_platform() {
  local gpus chip card own
  gpus=$(list_gpus | uniq)
  [[ -n $gpus ]] || { echo cpu && return; }
  while read -r chip card; do
    for own in "${gpu_platforms[@]}"; do
      [[ " $(setting "$own" CARDS) " == *" $chip "* ]] || continue
      [[ $gpus != *$'\n'* ]] || echo "This machine has unlike GPUs. $own is chosen, for $card ($chip)." >&2
      echo "$own"
      return
    done
  done <<<"$gpus"
  read -r chip card <<<"$gpus"
  refuse "no platform is for this machine's GPU, $card ($chip). The platforms are cpu ${gpu_platforms[*]}." \
    "To use the CPU, give --platform cpu, or set ANYWARP_PLATFORM=cpu for pip."
}

# Whether only another compiler than the platform's own is at hand.
needs_stand_in() { [[ $(setting "$1" BACKEND) == corex && ! -d /usr/local/corex ]]; }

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
