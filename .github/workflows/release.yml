# Publishes the wheels and the images of a tag such as v0.3.0. CONTRIBUTING.md lists its settings.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ${{ vars.RUNNER || 'ubuntu-24.04' }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # A test installs from this clone.
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: ${{ runner.temp }}/bin/micromamba
          init-shell: none
      - run: echo "$RUNNER_TEMP/bin" >>"$GITHUB_PATH"
      - name: Check that the tag is the version
        run: |
          grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" python/pyproject.toml
          grep -F "project(aotiserve VERSION ${GITHUB_REF_NAME#v} " CMakeLists.txt
      - name: Let the tests hide the checkout in a namespace
        run: sudo sysctl --ignore --write kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-install
      # Under the same name. pip takes it wherever the server's wheel does not fit.
      - name: Build the client's wheel
        run: build/tools/bin/uv build --wheel --python build/env/bin/python --out-dir build/dist python
      - uses: actions/upload-artifact@v4
        with:
          name: wheels
          path: build/dist/*.whl
          if-no-files-found: error

  publish-wheels:
    needs: wheels
    runs-on: ubuntu-24.04
    environment: release
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: wheels
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1

  publish-images:
    needs: wheels
    runs-on: ${{ vars.RUNNER || 'ubuntu-24.04' }}
    environment: release
    strategy:
      matrix:
        include:
          - {cuda: "ON", suffix: ""}
          - {cuda: "OFF", suffix: "-cpu"}
    steps:
      - uses: actions/checkout@v4
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_TOKEN }}
      - name: Build and push the image, without and with Python
        env:
          IMAGE: ${{ vars.REGISTRY }}/${{ vars.IMAGE }}
          CUDA: ${{ matrix.cuda }}
          SUFFIX: ${{ matrix.suffix }}
        run: |
          tag=$IMAGE:${GITHUB_REF_NAME#v}$SUFFIX
          docker build --build-arg CUDA --tag "$tag" .
          docker build --build-arg CUDA --tag "$tag-python" --target python .
          docker push "$tag"
          docker push "$tag-python"
