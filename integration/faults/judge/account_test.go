package judge

import (
	"encoding/json"
	"strings"
	"testing"
)

// What verify must say of the sound evidence.
const soundAccount = `{"verdict": "unaccounted",
	"kafka": {"acknowledged": 7, "present": 6, "lost": 1, "records": 7, "duplicates": 3, "unrecorded": 1, "lost_ranges": [{"from": 2, "to": 3}]},
	"consumers": [{"applied": 3, "parked": 1, "missing": 0}], "unchecked": [{"check": "history"}]}`

func TestAccounted_AWrongAccountIsADisagreement(t *testing.T) {
	for change, want := range map[[2]string]string{
		{"", ""}:                            "",
		{`"from": 2`, `"from": 3`}:          "overlooks 1 messages",
		{`"lost": 1`, `"lost": 2`}:          "counts 2 lost records",
		{`"missing": 0`, `"missing": 1`}:    "1 missing messages",
		{`"applied": 3`, `"applied": 2`}:    "2 applied messages",
		{`"records": 7`, `"records": 6`}:    "6 records",
		{`"unaccounted"`, `"accounted"`}:    "its verdict",
		{`"history"`, `"kafka"`}:            "it says",
		{`"unrecorded": 1`, `"foreign": 0`}: "without an acknowledgement",
	} {
		var a Account
		if err := json.Unmarshal([]byte(strings.Replace(soundAccount, change[0], change[1], 1)), &a); err != nil {
			t.Fatal(err)
		}
		if got := strings.Join(Disagreements(sound(), Judge(sound()), a), "; "); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("with %q: got %q, want %q", change, got, want)
		}
	}
}
