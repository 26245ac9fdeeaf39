#compdef stagefs
# Completion for stagefs. It asks the program itself for commands, options and volumes.

local program=${(Q)~words[1]} line
local -a help choices match mbegin mend
setopt local_options extended_glob

if ((CURRENT == 2)); then
    for line in ${(M)${(f)"$($program --help)"}:#  [a-z]*}; do
        [[ $line == (#b)'  '([a-z]##)' '#(*) ]] && choices+=("$match[1]:$match[2]")
    done
    _describe command choices
    return
fi

help=(${(f)"$($program $words[2] --help 2>/dev/null)"})
if [[ $words[CURRENT-1] == (-o|--options) ]]; then
    local -a valued
    compset -P '*,'
    compset -P '*=' && { _files; return }
    for line in ${(f)"$($program mount --help)"}; do
        [[ $line == (#b)'  '([a-z_]##=)[^\ ]#' '#(*) ]] && valued+=("$match[1]:$match[2]")
        [[ $line == (#b)'  '([a-z_]##)'  '' '#(*) ]] && choices+=("$match[1]:$match[2]")
    done
    _describe option valued -S '' -- choices -qS ,
elif [[ $PREFIX == -* ]]; then
    for line in $help; do
        [[ $line == (#b)'  '(-?', '|)(--[a-z0-9-]##)[^\ ]#' '#(*) ]] && choices+=("$match[2]:$match[3]")
    done
    _describe option choices
elif [[ $words[2] == set ]] && ((CURRENT > 3)); then
    compadd -S '' bwlimit= log_level=
elif ((CURRENT == 3)) && [[ $help[2] == (#b)*'] '([a-z]##\|[a-z\|]##)' '* ]]; then
    compadd -- ${(s:|:)match[1]}
else
    if ((CURRENT == 3)) && [[ $help[2] == *'] '(STORE|SOURCE|\[NAME)* && $words[2] != promote ]]; then
        compadd -- ${${(f)"$($program volumes 2>/dev/null)"}%% *}
    fi
    _files
fi
