# shellcheck shell=bash
# bash completion for tensormount. File names are left to bash itself.

_tensormount() {
    local commands="commit unmount status ls cat extract pack check diff"
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
    local word command="" offers="" shows="--tree --raw --align"
    local reads="--salvage --threads --dequantize --options --include --exclude --rename --unwrap --metadata
        --lora --merge --base --weights --density"
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ -z $command && " $commands " == *" $word "* ]]; then command=$word; fi
    done

    if [[ $previous == --cast ]]; then
        offers="F32 F16 BF16 keep"
    elif [[ $previous == --unwrap ]]; then
        offers="auto none"
    elif [[ $previous == --merge ]]; then
        offers="linear slerp task ties"
    elif [[ $current == -* ]]; then
        case $command in
        unmount) offers="--discard --json" ;;
        commit | status) offers="--json" ;;
        ls) offers="$reads --json --summary --stats --histogram" ;;
        cat) offers="$reads $shows" ;;
        extract) offers="$reads $shows --force" ;;
        pack) offers="$reads --output --force --tree --companion --cast --max-shard-size --reflink --dry-run
            --replace --json" ;;
        check) offers="$reads --json" ;;
        diff) offers="$reads --json --map --plot --top --atol --rtol" ;;
        *) offers="$reads $shows --output --force --companion --cast --max-shard-size --reflink --no-autosave
            --foreground --debug --single-thread" ;;
        esac
        offers+=" --help --version"
    elif ((COMP_CWORD == 1)); then
        mapfile -t COMPREPLY < <(compgen -W "$commands" -f -- "$current")
        return
    fi
    mapfile -t COMPREPLY < <(compgen -W "$offers" -- "$current")
}

complete -o default -o filenames -F _tensormount tensormount
