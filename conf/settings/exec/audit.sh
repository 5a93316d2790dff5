#!/bin/bash
# One run of ranger-ha-audit.service: copies Ranger's audit logs with rclone, as audit.env
# configures.
set -euo pipefail

exit_with_error() {
    echo "$*" >&2
    exit 1
}

# Appends the subdirectory $2, if any, to the path $1. A remote's root, such as `hdfs:`, takes no
# slash.
join_path() {
    case $1 in
    *: | */) echo "$1$2" ;;
    *) echo "$1${2:+/$2}" ;;
    esac
}

# rclone has no option to abort on the first error, so this function parses its log.
run_rclone() {
    local line pid
    exec 3< <(exec rclone "$@" "${options[@]}" -- "$source" "$target" 2>&1)
    pid=$!
    while IFS= read -r line <&3; do
        printf '%s\n' "$line" >&2
        if [[ $on_error = abort && $line = *'ERROR : '* ]]; then
            kill "$pid" 2>/dev/null || :
            exit_with_error "Stopping at the first error, since ON_ERROR is abort"
        fi
    done
    wait "$pid"
}

source=$(join_path "${SOURCE:?set it in audit.env}" "${SERVICE:-}")
target=$(join_path "${TARGET:?set it in audit.env}" "${SERVICE:-}")
on_error=${ON_ERROR:-continue} deleted=${DELETED:-keep}

# A file that grows during the copy is copied up to its listed length, and again in the next run. As
# a global flag, this option would also apply to a local target, and corrupt each update there.
[[ ${source%%/*} = *:* ]] || source=:local,no_check_updated=true:$source

options=(--bwlimit "${BANDWIDTH:-off}" --log-format '' --use-json-log=false)

case ${CHECKSUMS:-verify} in
verify) options+=(--size-only) ;;
compare) options+=(--checksum) ;;
off) options+=(--size-only --ignore-checksum) ;;
*) exit_with_error "CHECKSUMS: write verify, compare or off" ;;
esac
[[ $on_error = continue || $on_error = abort ]] || exit_with_error "ON_ERROR: write continue or abort"
case $deleted in
keep | remove) trash=() ;;
trash) trash=(--backup-dir "$(join_path "${TRASH:?required by DELETED=trash}" "$(date -u +%Y%m%dT%H%M%SZ)${SERVICE:+/$SERVICE}")") ;;
*) exit_with_error "DELETED: write keep, trash or remove" ;;
esac

run_rclone copy
[[ $deleted != keep ]] || exit 0

# An unmounted file system also looks like an empty source.
[[ -n $(rclone lsf --recursive --files-only -- "$source" | head -n 1) ]] ||
    exit_with_error "$source contains no files, so nothing is deleted from $target"
# Separate from the copy, so that earlier versions of a growing file do not go to the trash.
run_rclone sync --ignore-existing "${trash[@]}"
