package state_test

import (
	"regexp"
	"slices"
	"testing"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// listsSQL finds each CHECK constraint that limits one column to a list of words.
const listsSQL = `SELECT t.relname || '.' || a.attname AS name, pg_get_constraintdef(c.oid) AS definition
	FROM pg_constraint c
	JOIN pg_class t ON t.oid = c.conrelid
	JOIN pg_namespace n ON n.oid = t.relnamespace
	JOIN pg_attribute a ON a.attrelid = t.oid AND ARRAY[a.attnum] = c.conkey
	WHERE n.nspname = $1 AND c.contype = 'c' AND pg_get_constraintdef(c.oid) LIKE '%= ANY (ARRAY[''%'`

var quotedWord = regexp.MustCompile(`'(\w+)'`)

// storedStates leaves out Undecided, which is stored as NULL.
func storedStates(kind state.Kind) (codes []string) {
	for _, s := range kind.Info().States {
		if s != state.Undecided {
			codes = append(codes, string(s))
		}
	}
	return codes
}

func TestCodesAreThoseThatTheSchemaAllows(t *testing.T) {
	t.Parallel()
	want := map[string][]string{
		"parked.state":                storedStates(state.KindParked),
		"parked.reason":               state.KindParked.ReasonCodes(),
		"operation.state":             storedStates(state.KindOperation),
		"operation_conflict.decision": storedStates(state.KindConflict),
		"inbox_flood.decision":        storedStates(state.KindFlood),
	}
	notOfCases := []string{"held.gate", "held_original.action", "replay.state"}

	db, ctx := testenv.DB(t), t.Context()
	tx, err := db.BeginTxx(ctx, nil) // a pooler needs one around a statement with arguments
	testenv.Must(t, err)
	defer tx.Rollback()
	var lists []struct{ Name, Definition string }
	testenv.Must(t, tx.SelectContext(ctx, &lists, listsSQL, db.Schema))
	checked := map[string]bool{}
	for _, list := range lists {
		var allowed []string
		for _, m := range quotedWord.FindAllStringSubmatch(list.Definition, -1) {
			allowed = append(allowed, m[1])
		}
		slices.Sort(allowed)
		codes := slices.Sorted(slices.Values(want[list.Name]))
		if !slices.Equal(allowed, codes) && !slices.Contains(notOfCases, list.Name) {
			t.Errorf("%s allows\n%s\nand this package has\n%s", list.Name, allowed, codes)
		}
		checked[list.Name] = true
	}
	for name := range want {
		if !checked[name] {
			t.Errorf("%s has no CHECK constraint with a list", name)
		}
	}
}
