package operator

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
	"github.com/postroom/postroom/internal/state"
)

// unqualify takes the database's name off each of words that is NAME/REF or NAME/GROUP, and picks that database.
func (a *app) unqualify(words ...*string) error {
	for _, word := range words {
		name, rest, _ := strings.Cut(*word, "/")
		if looksLikeRef(*word) || !looksLikeRef(rest) && !groupID.MatchString(rest) {
			continue
		}
		if a.Database.Only != "" && a.Database.Only != name {
			return cli.Usagef("%s is in database %s, and this call is for %s; take one database at a time", rest, name, a.Database.Only)
		}
		a.Database.Only, *word = name, rest
	}
	return nil
}

var groupID = regexp.MustCompile(`^[a-z]+-[0-9a-f]{12}$`)

func looksLikeRef(word string) bool {
	kind, _, found := strings.Cut(word, ":")
	return found && slices.Contains(state.KindCodes(), kind)
}

func pointers(words []string) []*string {
	to := make([]*string, len(words))
	for i := range words {
		to[i] = &words[i]
	}
	return to
}

// findRef lets a person name a case by its message id or operation's key, if that leaves no doubt.
func findRef(ctx context.Context, one *admin.Admin, word string) (string, error) {
	if looksLikeRef(word) || word == "" {
		return word, nil
	}
	for _, states := range []string{"", "any"} {
		list, err := one.Cases(ctx, admin.Filter{ID: word, State: states}, admin.Page{Limit: 10})
		if err != nil {
			return "", err
		}
		var refs []string
		for _, c := range list.Cases {
			refs = append(refs, fmt.Sprintf("%s (%s)", render.Quote(c.Ref), c.Name))
		}
		if len(refs) == 1 {
			return list.Cases[0].Ref, nil
		} else if len(refs) > 1 {
			return "", cli.Usagef("%s is the id of several cases; name one of them: %s", render.Quote(word), strings.Join(refs, ", "))
		}
	}
	return "", fmt.Errorf("no case has the id %[1]s; `postroom trace %[1]s` also finds messages that went through", render.Quote(word))
}
