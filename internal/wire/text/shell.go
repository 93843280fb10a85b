package text

import (
	"regexp"
	"strings"
)

var (
	plainWord      = regexp.MustCompile(`^[\w@%+=:,./-]*$`)
	printedCommand = regexp.MustCompile("`postroom [^`]+`")
)

// Quote makes s one word for a shell, since people paste what we print.
func Quote(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// WithFlag adds a flag to each postroom command that s has in backquotes, unless the command has it or value is empty.
func WithFlag(s, flag, value string) string {
	return printedCommand.ReplaceAllStringFunc(s, func(command string) string {
		if value == "" || strings.Contains(command, " "+flag+" ") {
			return command
		}
		return command[:len(command)-1] + " " + flag + " " + Quote(value) + "`"
	})
}
