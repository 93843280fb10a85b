package operator

import (
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestCompletionOffersEveryKindAndStateAndListTakesThem(t *testing.T) {
	t.Parallel()
	sh := newShell(t).On(testenv.DB(t))
	for flag, codes := range map[string][]string{"--kind": state.KindCodes(), "--state": state.StateCodes()} {
		sh.Run(0, strings.Join(codes, "\n"), "__complete", "list", flag, "")
		for _, code := range codes {
			sh.Run(0, "No case matches", "list", flag, code)
		}
	}
}
