# Copy to .github/workflows/delete-preview.yaml, and set the four variables.
name: Delete the preview

on:
  # Unlike pull_request, this also runs for forks and despite merge conflicts.
  # That is safe only because no step checks out the pull request's code.
  pull_request_target:
    types: [closed]

permissions:
  id-token: write

jobs:
  delete-preview:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    defaults:
      run:
        shell: bash
    env:
      PREVIEW: pr-${{ github.event.pull_request.number }}
      TEARDOWN_SERVER: ${{ vars.TEARDOWN_SERVER }}
      TEARDOWN_CA: ${{ vars.TEARDOWN_CA }}
      TEARDOWN_ARCHIVE: ${{ vars.TEARDOWN_ARCHIVE }}
      TEARDOWN_SHA256: ${{ vars.TEARDOWN_SHA256 }}
    steps:
      - name: Install teardown
        run: |
          curl -fsSL --retry 3 -o teardown.tar.gz "$TEARDOWN_ARCHIVE"
          echo "$TEARDOWN_SHA256  teardown.tar.gz" | sha256sum -c
          tar -xzf teardown.tar.gz teardown

      - name: Delete the preview
        run: |
          renew() {
            curl -fsS --retry 3 -H "Authorization: Bearer $ACTIONS_ID_TOKEN_REQUEST_TOKEN" \
              "$ACTIONS_ID_TOKEN_REQUEST_URL&audience=teardown" | jq -er .value > token.new && mv token.new token
          }
          renew
          # GitHub's token lasts minutes. teardown reads the file again for each call.
          while sleep 60; do renew || true; done > /dev/null 2>&1 &
          trap 'kill $!; rm -f token' EXIT

          printf '%s\n' "$TEARDOWN_CA" > ca.crt
          ./teardown run "namespace/$PREVIEW" --yes --fail-if-kept --timeout 15m \
            --server "$TEARDOWN_SERVER" --server-ca ca.crt --token-file token \
            --report "markdown=$GITHUB_STEP_SUMMARY"
