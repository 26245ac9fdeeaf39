# shellcheck shell=bash
# Completion for stagefs. It asks the program itself for commands, options and volumes.

_stagefs_commands() {
    "$1" --help | awk '/^  [a-z]/ { print $1 }'
}

_stagefs_flags() {
    "$1" "$2" --help 2>/dev/null | sed -nE 's/^  (-., )?(--[a-z0-9-]+).*/\2/p'
}

# Each choice of an option such as sync=local|store, and "name=" for the others with a value.
_stagefs_settings() {
    "$1" mount --help | awk '
        /^Options after -o/ { listing = 1 }
        listing && /^  [a-z_]+(=|  )/ {
            if (split($1, parts, "=") == 1) { print $1; next }
            if (parts[2] !~ /^[a-z0-9.|]+$/) { print parts[1] "="; next }
            for (i = split(parts[2], choices, "|"); i > 0; i--) print parts[1] "=" choices[i]
        }'
}

# The words of a usage such as "begin|commit|abort PATH".
_stagefs_actions() {
    "$1" "$2" --help 2>/dev/null | sed -nE '2s/^[^]]*\] ([a-z]+\|[a-z|]+) .*/\1/p' | tr '|' '\n'
}

_stagefs() {
    local program=${1/#\~/$HOME} words choices word before=
    # COMP_WORDS is also split at "=" and ":".
    read -ra words <<<"${COMP_LINE:0:COMP_POINT}_"
    word=${words[-1]%_}
    if ((${#words[@]} == 2)); then
        choices="$(_stagefs_commands "$program") --help --version"
    elif [[ ${words[-2]} == @(-o|--options) ]]; then
        [[ $word != *,* ]] || before=${word%,*},
        choices=$(_stagefs_settings "$program")
    elif [[ $word == -* ]]; then
        choices=$(_stagefs_flags "$program" "${words[1]}")
    elif [[ ${words[1]} == set && ${#words[@]} -gt 3 ]]; then
        choices='bwlimit= log_level='
    elif ((${#words[@]} > 3)); then
        choices=
    elif [[ ${words[1]} == @(mount|unmount|doctor|volumes|sync|status|set|gc|ls|refresh|log|show|diff|changes|manifest|verify|report) ]]; then
        choices=$("$program" volumes 2>/dev/null | cut -d ' ' -f 1)
    else
        choices=$(_stagefs_actions "$program" "${words[1]}")
    fi
    mapfile -t COMPREPLY < <(compgen -P "$before" -W "$choices" -- "${word#"$before"}")
    # Readline replaces only $2, the end of the word.
    COMPREPLY=("${COMPREPLY[@]#"${word%"$2"}"}")
    [[ ${COMPREPLY[0]-} != *= ]] || compopt -o nospace 2>/dev/null
    return 0
}

complete -o default -F _stagefs stagefs
