#!/bin/sh
# Runs a program on every case of a new suite, and prints the verdict: check.sh URL PROGRAM
set -eu
url=$1 program=$2
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
call() { curl --silent --show-error --fail --header "Authorization: Bearer ${OPVERIFY_TOKEN:-}" "$@"; }

created=$(call "$url/v1/suites" -d '{"op": "softmax", "attrs": {"axis": -1}, "shapes": {"x": [null, null]},
                                    "dtypes": ["float32"], "gradients": false}')
suite=$url/v1/suites/$(echo "$created" | sed 's/^{"id":"\([0-9a-f]*\)".*/\1/')
last=$(($(echo "$created" | sed 's/.*"size":\([0-9]*\).*/\1/') - 1))

call "$suite/cases/[0-$last]" --output "$folder/#1.case"
for number in $(seq 0 $last); do
    "$program" < "$folder/$number.case" > "$folder/$number"
done
call --upload-file "$folder/[0-$last]" "$suite/results/" > /dev/null
call "$suite"
