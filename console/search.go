package console

import (
	"context"
	"slices"
	"strings"

	"github.com/postroom/postroom/admin"
)

type searchView struct {
	Stories []answer[admin.Story] // of the databases that know something
	Notes   []string
}

// searchPage asks every database, since a message leaves one and takes effect in others.
func searchPage(r *request) error {
	var v searchView
	query := r.Form.Get("q")
	if query == "" {
		return r.show("search", page{Title: "Search", Data: v})
	}
	answers, err := gather(r, r.h.databases, func(ctx context.Context, s *admin.Admin) (admin.Story, error) {
		story, err := r.trace(ctx, s, query)
		// A key may begin or end with a space, but more often a paste does.
		if trimmed := strings.TrimSpace(query); err == nil && !story.Found() && trimmed != query && trimmed != "" {
			return r.trace(ctx, s, trimmed)
		}
		return story, err
	})
	if err != nil {
		return err
	}
	for _, a := range answers {
		if a.Value.Found() {
			// Parked and held messages are among its Messages already.
			a.Value.Cases = slices.DeleteFunc(a.Value.Cases, func(c admin.Case) bool { return c.Kind == admin.KindParked || c.Kind == admin.KindHeld })
			v.Stories = append(v.Stories, a)
		}
		for _, note := range a.Value.Notes {
			if !slices.Contains(v.Notes, note) {
				v.Notes = append(v.Notes, note)
			}
		}
	}
	return r.show("search", page{Title: query, Query: query, Data: v})
}
