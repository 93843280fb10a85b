package render

import "testing"

func TestForAll(t *testing.T) {
	for fix, want := range map[string]string{
		"`postroom migrate up --schema t1`":                     "`postroom migrate up`",
		"`postroom migrate grants app --for relay --schema t1`": "`postroom migrate grants app --for relay --database eu`",
		"`postroom redrive --schema t1`":                        "`postroom redrive --schema t1 --database eu.t1`",
	} {
		if got := ForAll(fix, "eu.t1", "eu"); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
