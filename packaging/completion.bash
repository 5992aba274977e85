# Bash completion for anyverbs. Commands, options and choices come from its --help.

_anyverbs_offer() {
	mapfile -t COMPREPLY < <(compgen "$@" -- "${COMP_WORDS[COMP_CWORD]}")
}

# _anyverbs_value HELP OPTION prints what the help shows after the option, if it takes a value.
_anyverbs_value() {
	awk -v option="$2" '$1 == option && index($0, "  " option " " $2) == 1 { print $2 }' <<<"$1"
}

_anyverbs_offer_value() {
	case $1 in
	*'|'*) _anyverbs_offer -W "${1//|/ }" ;;
	IFACE) _anyverbs_offer -W "$(command ls /sys/class/net)" ;;
	DIR) compopt -o dirnames 2>/dev/null ;;
	FILE) compopt -o default 2>/dev/null ;;
	esac
}

# The words from number $1 on are a command line of their own.
_anyverbs_offer_program() {
	if declare -F _command_offset >/dev/null; then
		_command_offset "$1"
	elif (($1 == COMP_CWORD)); then
		_anyverbs_offer -c
	else
		compopt -o default 2>/dev/null
	fi
}

_anyverbs_commands() {
	"$1" --help | sed -n '/^Commands:/,/^$/s/^  \([a-z]*\).*/\1/p'
}

_anyverbs() {
	local command=${COMP_WORDS[1]} help value word i
	COMPREPLY=()
	if ((COMP_CWORD == 1)); then
		_anyverbs_offer -W "--help --version $(_anyverbs_commands "$1")"
		return
	elif [[ $command == help ]]; then
		_anyverbs_offer -W "$(_anyverbs_commands "$1")"
		return
	fi
	help=$("$1" help "$command" 2>/dev/null) || return

	for ((i = 2; i < COMP_CWORD; i++)); do
		word=${COMP_WORDS[i]}
		if [[ $word == -- ]]; then
			((i++))
			break
		fi
		[[ $word == -* ]] || break
		value=$(_anyverbs_value "$help" "$word")
		[[ -n $value ]] || continue
		# Bash splits --option=value into three words.
		[[ ${COMP_WORDS[i + 1]} != = ]] || ((i++))
		if ((++i >= COMP_CWORD)); then
			_anyverbs_offer_value "$value"
			return
		fi
	done

	if [[ ${COMP_WORDS[i]} == -* ]]; then
		_anyverbs_offer -W "--help $(sed -n 's/^  \(--[a-z-]*\).*/\1/p' <<<"$help")"
	elif [[ $command == run || $command == cluster ]]; then
		_anyverbs_offer_program "$i"
	elif [[ $command == link || $command == host ]] && ((i == COMP_CWORD)); then
		_anyverbs_offer -W "$(sed -n '/^Actions:/,/^$/s/^  \([a-z]\+\) .*/\1/p' <<<"$help")"
	elif [[ $command == explain ]]; then
		_anyverbs_offer -W "$("$1" explain | awk '/^  [a-z]/ { print $1 }')"
	fi
}

complete -F _anyverbs anyverbs
