package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/testenv"
)

func TestRunbookCommandsAreValidCalls(t *testing.T) {
	t.Parallel()
	runbook, err := os.ReadFile("../../docs/runbook.md")
	testenv.Must(t, err)
	calls := regexp.MustCompile("(?m)(?:^|`)postroom ([^`\n]+)").FindAllStringSubmatch(string(runbook), -1)
	if len(calls) < 20 {
		t.Fatalf("only %d commands were found", len(calls))
	}
	for _, call := range calls {
		args := regexp.MustCompile(`"[^"]*"|\S+`).FindAllString(call[1], -1)
		cmd, rest, err := new(app).root().Find(args)
		if err == nil {
			err = cmd.ParseFlags(rest)
		}
		if err == nil && strings.Contains(call[1], " ") {
			err = cmd.ValidateArgs(cmd.Flags().Args())
		}
		if err != nil || !cmd.HasParent() || cmd.HasSubCommands() {
			t.Errorf("postroom %s is no valid call: %v", call[1], err)
		}
	}
}
