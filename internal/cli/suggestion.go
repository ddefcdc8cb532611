package cli

import (
	"regexp"
	"strings"
)

// suggestion makes a suggested command act on the same cluster or server as this
// one does. Without that, a pasted next step could delete from the wrong cluster.
func (a *app) suggestion(command string) string {
	program, rest, _ := strings.Cut(command, " ")
	verb, _, _ := strings.Cut(rest, " ")
	var names []string
	switch {
	case program != "teardown" && program != "kubectl":
		return command
	case program == "teardown" && a.connection.remote():
		names = []string{"server", "cluster", "server-ca", "server-name", "server-tls", "token-file", "send-kubeconfig-token"}
		if a.connection.sendKubeconfigToken {
			names = append(names, "kubeconfig", "context")
		}
	case program == "teardown" && verb != "run" && verb != "plan" && verb != "why" && verb != "orphans":
		// An embedded job remembers its cluster.
	default:
		names = []string{"kubeconfig", "context"}
	}

	var flags string
	for _, name := range names {
		switch flag := a.connection.set.Lookup(name); flag.Value.String() {
		case flag.DefValue:
		case flag.NoOptDefVal:
			flags += " --" + name
		default:
			flags += " --" + name + "=" + shellQuote(flag.Value.String())
		}
	}
	if program == "kubectl" {
		return program + flags + " " + rest
	}
	if first, second, piped := strings.Cut(rest, " | "); piped {
		return a.program + " " + first + flags + " | " + a.suggestion(second)
	}
	return a.program + " " + rest + flags
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

func shellQuote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
