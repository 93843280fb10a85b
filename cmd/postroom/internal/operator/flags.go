package operator

import (
	"encoding/base64"
	"errors"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/internal/wire/duration"
)

// A choice is a flag that may be given once and never empty, so that neither an unset variable nor
// a second value can change what a command picks without a word.
type choice struct {
	given bool
	set   func(string) error
}

func (c *choice) String() string { return "" }

func (c *choice) Type() string { return "string" }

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
		*to, err = duration.ParseTime(s, time.Now())
		return err
	}}, name, usage)
}

// boundFlag is timeFlag for a change. It keeps "how long ago" as that, so that it means the same to a dry run and its --seen.
func boundFlag(flags *pflag.FlagSet, at *time.Time, ago **time.Duration, name, usage string) {
	flags.Var(&choice{set: func(s string) (err error) {
		if d, err := duration.Parse(s); err == nil && d >= 0 {
			*ago = &d
			return nil
		}
		*at, err = duration.ParseTime(s, time.Now())
		return err
	}}, name, usage)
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

func checkPage(p admin.Page, f *cli.Fleet) error {
	if p.After != "" && f.Several() {
		return cli.Usagef("--after is a place in one database; pick it with --database")
	}
	return nil
}

func numberFlag[N int | int64](cmd *cobra.Command, to **N, name, usage string) {
	cmd.Flags().Var(&choice{set: func(s string) error {
		n, err := strconv.ParseInt(s, 10, 64)
		if err != nil || n < 0 || int64(N(n)) != n {
			return errors.New("use a whole number, from 0")
		}
		*to = new(N(n))
		return nil
	}}, name, usage)
}
