#!/bin/sh
# Deletes a Namespace through teardownd's REST API, with only curl and jq.
#
#   export TEARDOWN_URL=https://teardown.example.com:8080
#   export TEARDOWN_TOKEN=$(kubectl -n ci create token preview-cleaner --duration 20m)
#   export CURL_CA_BUNDLE=ca.crt  # unless the certificate is publicly trusted
#   ./delete-preview.sh pr-1234
#
# The exit status is 0 only if the Namespace is gone and nothing was kept, and 3 if
# the job is refused.
set -eu
namespace=${1:?usage: delete-preview.sh NAMESPACE}
: "${TEARDOWN_URL:?}" "${TEARDOWN_TOKEN:?}"

answer=$(mktemp)
trap 'rm -f "$answer"' EXIT

# call PATH [CURL OPTION...] leaves the body in $answer. It outlasts a restart of
# the server, and keeps the token out of the process list.
call() {
  path=$1
  shift
  for delay in 1 2 4 8 15 30 30 30 0; do
    : > "$answer"
    code=$(printf 'Authorization: Bearer %s\n' "$TEARDOWN_TOKEN" |
      curl -sS -H @- --max-time 90 -o "$answer" -w '%{http_code}' "$@" "$TEARDOWN_URL$path") || code=curl-$?
    case $code in
      200) return ;;
      # Busy, restarting, unreachable, or cut off.
      429 | 50[234] | curl-7 | curl-1[68] | curl-28 | curl-35 | curl-5[256] | curl-92) sleep "$delay" ;;
      *) break ;;
    esac
  done
  echo "$TEARDOWN_URL$path: $code $(cat "$answer")" >&2
  exit 1
}

# With a requestId, a repeated call gives the same job. Each run needs its own.
request=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
spec=$(jq -n --arg name "$namespace" '{targets: [{object: {kind: "Namespace", name: $name}}], timeout: "15m"}')
call "/v1/jobs?requestId=$request" --data-binary "$spec"
job=$(jq -er .id "$answer")
echo "Job $job"

# :wait also answers 200 at its timeout.
until [ "$(jq .done "$answer")" = true ]; do
  call "/v1/jobs/$job:wait?timeout=60s"
  jq -r '"\(.state): \(.message)"' "$answer"
done

jq -r '(.problems[] | "  \(.state) \(.kind)/\(.name): \(.reason)"), (.refusals[] | "  \(.reason): \(.message)")' "$answer"
case $(jq -r .state "$answer") in
  SUCCEEDED) ;;
  REFUSED) exit 3 ;;
  *) exit 1 ;;
esac

# A job also succeeds by keeping a Namespace that is marked to be kept.
if [ "$(jq .counts.kept "$answer")" != 0 ]; then
  call "/v1/jobs/$job/resources?state=KEPT"
  jq -r '.resources[] | "  KEPT \(.kind)/\(.name): \(.reason)"' "$answer"
  echo "Job $job kept some of the preview $namespace. To delete that too, remove its marker and run this again." >&2
  exit 1
fi
