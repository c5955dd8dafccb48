name: verlc lint
description: Check a repository's verl and EasyR1 launch scripts and configs, and annotate their faults.
branding:
  icon: check-circle
  color: blue

inputs:
  paths:
    description: The files and folders to check, one on each line.
    default: "."
  profile:
    description: The release, or a path to its source. Detected if left out.
    default: ""
  select:
    description: Report only these rules, separated by commas.
    default: ""
  ignore:
    description: Leave these rules out.
    default: ""
  strict:
    description: Fail on warnings too; true or false.
    default: "false"

# Inputs reach the scripts through the environment alone, so that no value can become shell code.
runs:
  using: composite
  steps:
    - name: Install verlc
      shell: bash
      run: |
        # In an environment of its own, which leaves the job's packages alone.
        # Without -I, Python would import a venv.py or a logging.py from the repository that is to be linted.
        python3 -I -m venv "$RUNNER_TEMP/verlc"
        "$RUNNER_TEMP/verlc/bin/python" -I -m pip install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"

    - name: Lint
      shell: bash
      env:
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_PROFILE: ${{ inputs.profile }}
        INPUT_SELECT: ${{ inputs.select }}
        INPUT_IGNORE: ${{ inputs.ignore }}
        INPUT_STRICT: ${{ inputs.strict }}
      run: |
        words=(lint --format github)
        case "$INPUT_STRICT" in
          true) words+=(--strict) ;;
          false | "") ;;
          *) echo "::error title=verlc::the input strict must be true or false"; exit 2 ;;
        esac
        [ -z "$INPUT_PROFILE" ] || words+=("--profile=$INPUT_PROFILE")
        [ -z "$INPUT_SELECT" ] || words+=("--select=$INPUT_SELECT")
        [ -z "$INPUT_IGNORE" ] || words+=("--ignore=$INPUT_IGNORE")

        paths=()
        while read -r path; do
          case "$path" in
            "") ;;
            -*) paths+=("./$path") ;;
            *) paths+=("$path") ;;
          esac
        done <<< "${INPUT_PATHS//$'\r'/}"

        "$RUNNER_TEMP/verlc/bin/verlc" "${words[@]}" "${paths[@]:-.}"
