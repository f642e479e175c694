#!/usr/bin/env bash
# run_page.sh fails for each kind of fault in a page. Usage: faulty_pages.sh SOURCE BUILD
# shellcheck disable=SC2016 # the backticks are Markdown's
set -euo pipefail

page=$(mktemp)
trap 'rm "$page"' EXIT
passes() {
    printf '%b\n' "$3" >"$page"
    "$1/tests/docs/run_page.sh" "$1" "$2" "$page" >/dev/null 2>&1
}

passes "$@" '```sh\ntrue\n```\n<!-- status: 2 -->\n```sh\nconvdist absent.yaml\n```'
for fault in '```sh\nfalse\ntrue\n```' '```sh\nconvdist absent.yaml | cat\n```' '```\ntrue\n```' \
    '<!-- status: 3 -->\n```sh\ntrue\n```' '<!-- needs: a GPU -->\n```sh\nif\n```' \
    '<!-- setup: false -->' '```yaml\ntrain: {rate: 1}\n```' '```yaml\n- rellu\n```' \
    '```yaml\n# job.yaml\nseed: 1\n```' '```sh\ntrue'; do
    if passes "$@" "$fault"; then
        printf 'this page passed:\n%b\n' "$fault"
        exit 1
    fi
done
