package main

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/wire/duration"
)

// A choice is a flag that may be given once and never empty, so that neither an unset variable nor
// a second value can change what a command picks without a word.
type choice struct {
	given bool
	set   func(string) error
}

func (c *choice) String() string { return "" }
func (c *choice) Type() string   { return "string" }

func (c *choice) Set(s string) error {
	switch {
	case s == "":
		return errors.New("it is empty")
	case c.given:
		return errors.New("it can be given only once")
	}
	c.given = true
	return c.set(s)
}

func textFlag[S ~string](flags *pflag.FlagSet, to *S, name, usage string) {
	flags.Var(&choice{set: func(s string) error { *to = S(s); return nil }}, name, usage)
}

func keyFlags(cmd *cobra.Command, to *[]byte, usage string) {
	cmd.Flags().Var(&choice{set: func(s string) error { *to = []byte(s); return nil }}, "key", usage)
	cmd.Flags().Var(&choice{set: func(s string) (err error) {
		*to, err = base64.StdEncoding.DecodeString(s)
		return err
	}}, "key-base64", "--key for a `key` that is not text")
	cmd.MarkFlagsMutuallyExclusive("key", "key-base64")
}

func timeFlag(flags *pflag.FlagSet, to *time.Time, name, usage string) {
	flags.Var(&choice{set: func(s string) (err error) {
		*to, err = parseTime(s, time.Now())
		return err
	}}, name, usage)
}

// boundFlag is timeFlag for a filter. It keeps "how long ago" as that, so that it means the same to a dry run and its --seen.
func boundFlag(flags *pflag.FlagSet, at *time.Time, ago **time.Duration, name, usage string) {
	flags.Var(&choice{set: func(s string) (err error) {
		if d, err := duration.Parse(s); err == nil && d >= 0 {
			*ago = &d
			return nil
		}
		*at, err = parseTime(s, time.Now())
		return err
	}}, name, usage)
}

// parseTime takes RFC 3339, a date in UTC, or how long ago. It never returns the zero time, which means no bound.
func parseTime(s string, now time.Time) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, s); err == nil && t.Year() > 1 && t.Year() < 9999 {
			return t, nil
		}
	}
	if d, err := duration.Parse(s); err == nil && d >= 0 {
		return now.Add(-d), nil
	}
	return time.Time{}, errors.New("use a time such as 2026-03-01T09:30:00Z, a date, or how long ago, such as 90m or 2d")
}

// filterFlags pick cases.
type filterFlags struct {
	admin.Filter
	consumer, operation string
}

func (f *filterFlags) register(a *app, cmd *cobra.Command) {
	flags := cmd.Flags()
	textFlag(flags, &f.Group, "group", "only this group, by its `id` in 'list --groups'")
	textFlag(flags, &f.Kind, "kind", "only this `kind`: parked, held, operation, conflict, flood or gap")
	textFlag(flags, &f.State, "state", "cases in this `state`, or 'open' or 'any', in place of those that need a person")
	textFlag(flags, &f.consumer, "consumer", "only the consumer of this `name`")
	textFlag(flags, &f.operation, "operation", "only the operation of this `name`")
	textFlag(flags, &f.Topic, "topic", "only this `topic`")
	textFlag(flags, &f.ID, "id", "only this message `id`, or this key of an operation")
	keyFlags(cmd, &f.Key, "only messages with this `key`")
	textFlag(flags, &f.Type, "type", "only this event `type`")
	textFlag(flags, &f.Reason, "reason", "only this `reason`, such as attempts, too_large or unknown")
	textFlag(flags, &f.Error, "error", "only those whose last error contains this `text`")
	textFlag(flags, &f.Owner, "owner", "only those of this `owner`")
	boundFlag(flags, &f.From, &f.FromAgo, "from", "only those that arose at or after this `time`, or how long ago")
	boundFlag(flags, &f.To, &f.ToAgo, "to", "only those that arose before this `time`")
	cmd.MarkFlagsMutuallyExclusive("consumer", "operation")
	a.completeFlags(cmd)
}

func (f *filterFlags) filter() admin.Filter {
	filter := f.Filter
	filter.Name = cmp.Or(f.consumer, f.operation)
	return filter
}

var kinds = []string{"parked", "held", "operation", "conflict", "flood", "gap"}

// unqualify takes the database's name off each of words that is NAME/REF or NAME/GROUP, and picks that database.
func (a *app) unqualify(words ...*string) error {
	for _, word := range words {
		name, rest, _ := strings.Cut(*word, "/")
		if looksLikeRef(*word) || !looksLikeRef(rest) && !groupID.MatchString(rest) {
			continue
		}
		if a.database.only != "" && a.database.only != name {
			return usagef("%s is in database %s, and this call is for %s; take one database at a time", rest, name, a.database.only)
		}
		a.database.only, *word = name, rest
	}
	return nil
}

var groupID = regexp.MustCompile(`^[a-z]+-[0-9a-f]{12}$`)

func looksLikeRef(word string) bool {
	kind, _, found := strings.Cut(word, ":")
	return found && slices.Contains(kinds, kind)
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
	for _, state := range []string{"", "any"} {
		list, err := one.Cases(ctx, admin.Filter{ID: word, State: state}, admin.Page{Limit: 10})
		if err != nil {
			return "", err
		}
		var refs []string
		for _, c := range list.Cases {
			refs = append(refs, fmt.Sprintf("%s (%s)", quote(c.Ref), c.Name))
		}
		if len(refs) == 1 {
			return list.Cases[0].Ref, nil
		} else if len(refs) > 1 {
			return "", usagef("%s is the id of several cases; name one of them: %s", quote(word), strings.Join(refs, ", "))
		}
	}
	return "", fmt.Errorf("no case has the id %[1]s; `postroom trace %[1]s` also finds messages that went through", quote(word))
}

// pageFlags ask for part of a list.
func pageFlags(flags *pflag.FlagSet, p *admin.Page) {
	p.Limit = 50
	flags.Var(&choice{set: func(s string) (err error) {
		if p.Limit, err = strconv.Atoi(s); err != nil || p.Limit < 1 || p.Limit > 1000 {
			return errors.New("use a number from 1 to 1000")
		}
		return nil
	}}, "limit", "show at most this `number`, up to 1000 (default 50)")
	flags.StringVar(&p.After, "after", "", "go on from this `place`, which the page before gave")
}

func checkPage(p admin.Page, admins []*admin.Admin) error {
	if p.After != "" && len(admins) > 1 {
		return usagef("--after is a place in one database; pick it with --database")
	}
	return nil
}

func (p *page) more(next string) {
	if next != "" {
		p.gap()
		p.line("There are more: add %s--after %s", when(p.database != "", "--database "+p.database+" "), quote(next))
	}
}
