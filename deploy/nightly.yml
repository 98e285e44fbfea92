# A nightly gate for GitHub Actions. Copy it to .github/workflows/, and put in CONVFUZZ and your runner's labels.
#
# The first night is red if the library has any fault. From then on it is red only for one that is new or has
# come back, as after a release of cuDNN, and only on the night that first meets it.
name: convfuzz
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions: {}
# Two runs at once would each save a corpus that lacks the other's findings.
concurrency: convfuzz

env:
  # What pip installs. Each night takes the newest cuDNN. For a CPU, leave out the extra and test onednn.
  CONVFUZZ: convfuzz[cuda13] @ git+https://HOST/convfuzz@COMMIT
  TARGET: cudnn
  CASES: 50000
  # Each night runs the same cases, so that only a change of the library shows. To hunt instead, take the seed
  # and the config `repeatable` out of the search. A night is then also red if it is the first to meet an old fault.
  SEED: 1
  CONVFUZZ_CORPUS: corpus

jobs:
  night:
    # One model of GPU or CPU: another has other kernels, and so other faults.
    runs-on: [self-hosted, linux]
    timeout-minutes: 120
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: |
          rm -rf "$CONVFUZZ_CORPUS" results
          mkdir results
          python -m venv --clear "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "$CONVFUZZ" 'ray<2.62'
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      # GitHub drops a cache that goes unused for a week. To keep the corpus for good, set CONVFUZZ_CORPUS to
      # s3://BUCKET/convfuzz, and take out this step and the one that saves.
      - id: restore
        uses: actions/cache/restore@v4
        with:
          path: corpus
          key: convfuzz-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: convfuzz-

      - name: Search
        run: convfuzz run repeatable --target "$TARGET" --cases "$CASES" --seed "$SEED" --fail-on new
      # The other steps run on a red night too. Only a replay can show that a fault is fixed.
      - name: Replay what is stored
        if: ${{ !cancelled() && steps.restore.outcome == 'success' }}
        run: convfuzz replay --target "$TARGET" --fail-on new --junit results/replay.xml
      - name: Report
        if: ${{ !cancelled() && steps.restore.outcome == 'success' }}
        run: |
          convfuzz report -o results/report.html
          convfuzz corpus compact

      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && steps.restore.outcome == 'success' }}
        with:
          path: corpus
          key: convfuzz-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.restore.outcome == 'success' }}
        with:
          name: convfuzz
          path: results
