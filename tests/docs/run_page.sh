#!/usr/bin/env bash
# Runs a Markdown page from top to bottom, in a fresh folder with a copy of examples/.
#
# A fence of sh is run. A fence of yaml is parsed: as a whole job, which is also saved, if its first
# line is "# NAME.yaml"; otherwise as some keys of a job, or a list of layers. Comments direct this:
#   <!-- setup: COMMAND -->   runs here; $SOURCE and $BUILD are set
# and, for the next fence:
#   <!-- with: KEY=VALUE... --> is added to each convdist command that takes a job
#   <!-- status: N -->          is the exit status to expect
#   <!-- slow -->               runs only with CONVDIST_SLOW=1
#   <!-- needs: WHAT -->        cannot run here
# What is not run has its syntax checked. Usage: run_page.sh SOURCE BUILD PAGE
set -euo pipefail

export SOURCE=$1 BUILD=$2
page=$3
mapfile -t page_lines <"$page"
page_folder=$(mktemp -d)
page_place=$page
trap '(($?)) && echo "$page_place: failed" >&2; rm -rf "$page_folder"' EXIT
cd "$page_folder"
exec </dev/null

tar -C "$SOURCE" --exclude=runs --exclude='*.h5' -c examples | tar -x
mkdir build
ln -s "$BUILD/convdist-generate" build/
cat >build/convdist <<'WRAPPER'
#!/usr/bin/env bash
case ${1:-} in pack | help | -*) PAGE_WITH= ;; esac
read -ra with <<<"${PAGE_WITH:-}"
exec "$BUILD/convdist" "$@" "${with[@]}"
WRAPPER
chmod +x build/convdist
PATH=$page_folder/build:$PATH

page_forget() {
    export PAGE_WITH=''
    page_status=0 page_skipped='' page_language='' page_block=''
}

page_run_commands() {
    if [[ $page_skipped ]]; then
        bash -n <<<"$page_block"
    elif ((page_status == 0)); then
        eval "$page_block"
    else
        local status=0
        bash -eo pipefail -c "$page_block" || status=$?
        ((status == page_status))
    fi
}

page_parse_job() {
    if [[ $page_block =~ ^#\ ([^[:space:]]+\.yaml)$'\n' ]]; then
        local path=${BASH_REMATCH[1]}
        mkdir -p "$(dirname "$path")"
        printf %s "$page_block" >"$path"
        "$BUILD/tests/parse_job" "$path"
    elif [[ $page_block == -* || $page_block =~ ^(#[^$'\n']*$'\n')*\ *- ]]; then
        "$BUILD/tests/parse_job" <(echo $'model:\n layers:\n '"${page_block//$'\n'/$'\n '}")
    elif grep -qE '(^ *|[{,] *)(layers|onnx):' <<<"$page_block"; then
        "$BUILD/tests/parse_job" <(echo "$page_block")
    else
        "$BUILD/tests/parse_job" <(echo "$page_block") 'model.layers=[relu]'
    fi
}

page_forget
for page_index in "${!page_lines[@]}"; do
    page_line=${page_lines[page_index]}
    if [[ $page_language && $page_line =~ ^\ *\`\`\`$ ]]; then
        case $page_language in
        sh | bash) page_run_commands ;;
        yaml) page_parse_job ;;
        esac
        page_forget
    elif [[ $page_language ]]; then
        page_block+=${page_line#"$page_indent"}$'\n'
    elif [[ $page_line =~ ^(\ *)\`\`\`(.*)$ ]]; then
        page_place=$page:$((page_index + 1))
        page_indent=${BASH_REMATCH[1]} page_language=${BASH_REMATCH[2]}
        [[ $page_language ]] || { echo "a fence must name its language" >&2 && exit 1; }
    elif [[ $page_line =~ ^\ *\<!--\ ([a-z]+):?\ (.*)--\>$ ]]; then
        page_place=$page:$((page_index + 1))
        case ${BASH_REMATCH[1]} in
        setup) eval "${BASH_REMATCH[2]}" ;;
        with) PAGE_WITH=${BASH_REMATCH[2]} ;;
        status) page_status=${BASH_REMATCH[2]} ;;
        slow) [[ ${CONVDIST_SLOW:-} ]] || page_skipped=yes ;;
        needs) page_skipped=yes ;;
        *) echo "unknown direction" >&2 && exit 1 ;;
        esac
    fi
done
[[ -z $page_language ]]
