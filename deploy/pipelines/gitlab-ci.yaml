# Merge into .gitlab-ci.yml, and set the four variables. GitLab runs an
# environment's on_stop job when its merge request is merged or closed.
variables:
  PREVIEW: pr-$CI_MERGE_REQUEST_IID

deploy-preview:
  stage: deploy
  rules:
    - if: $CI_MERGE_REQUEST_IID
  environment:
    name: preview/$CI_MERGE_REQUEST_IID
    on_stop: delete-preview
  script:
    # Your own deployment, which also applies preview-binding.yaml in the namespace.
    - ./deploy-preview.sh "$PREVIEW"

delete-preview:
  stage: deploy
  image: buildpack-deps:curl
  rules:
    - if: $CI_MERGE_REQUEST_IID
      when: manual
      allow_failure: true
  environment:
    name: preview/$CI_MERGE_REQUEST_IID
    action: stop
  # The token lasts as long as this.
  timeout: 20m
  id_tokens:
    TEARDOWN_TOKEN:
      aud: teardown
  variables:
    # The branch may be gone by now.
    GIT_STRATEGY: none
  script:
    - curl -fsSL --retry 3 -o teardown.tar.gz "$TEARDOWN_ARCHIVE"
    - echo "$TEARDOWN_SHA256  teardown.tar.gz" | sha256sum -c
    - tar -xzf teardown.tar.gz teardown
    - printf '%s\n' "$TEARDOWN_CA" > ca.crt
    - ./teardown run "namespace/$PREVIEW" --yes --fail-if-kept --timeout 15m
      --server "$TEARDOWN_SERVER" --server-ca ca.crt --report junit=teardown.xml
  artifacts:
    when: always
    reports:
      junit: teardown.xml
