name: anyverbs
description: Give the rest of a job an RDMA device, with no card and no kernel module.
inputs:
  options:
    description: Options of `anyverbs run` for the whole job, such as `--link roce`.
    default: ''
  whole-job:
    description: If `false`, only put `anyverbs` on the PATH, for use as `anyverbs run PROGRAM`.
    default: 'true'
runs:
  using: composite
  steps:
    - name: Install anyverbs
      shell: bash
      run: |
        "$GITHUB_ACTION_PATH/packaging/build-and-install" "$RUNNER_TEMP/anyverbs"
        echo "$RUNNER_TEMP/anyverbs/bin" >>"$GITHUB_PATH"
    - name: Give the device to later steps
      if: inputs.whole-job == 'true'
      shell: bash
      env:
        OPTIONS: ${{ inputs.options }}
      run: |
        "$GITHUB_ACTION_PATH/packaging/export-to-github" "$OPTIONS"
