package operator

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
	"github.com/postroom/postroom/internal/wire/fixture"
)

func (a *app) exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export CASE",
		Short: "Write a parked message as a fixture for inboxtest",
		Long: `Write a parked message as a JSON fixture, which package inboxtest delivers against an expected
outcome. The file holds the message's key, headers, payload and last error: read it before you commit it.`,
		Example: `  postroom export parked:12 --output testdata/no-currency.json
  postroom export parked:13 --expect dead --reason permanent`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(listRefs(admin.Correct)),
	}
	expect := fixture.Expect{Outcome: fixture.Applied}
	cmd.Flags().StringVar(&expect.Outcome, "expect", expect.Outcome, "the `outcome` that a test must see: applied, ignored, retrying, waiting or dead")
	cmd.Flags().StringVar(&expect.Reason, "reason", "", "with --expect dead, the dead letter's `reason`")
	path := cmd.Flags().StringP("output", "o", "", "a new `file` to write, in place of the standard output")
	_ = cmd.RegisterFlagCompletionFunc("expect", words(fixture.Applied, fixture.Ignored, fixture.Retrying, fixture.Waiting, fixture.Dead))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := errors.Join(expect.Validate(), a.unqualify(&args[0])); err != nil {
			return cli.Usage(err)
		}
		return a.WithAdmin(nil, func(one *admin.Admin) error {
			ref, err := findRef(cmd.Context(), one, args[0])
			if err != nil {
				return err
			}
			file, err := one.Export(cmd.Context(), ref)
			if err != nil {
				return err
			}
			f, err := fixture.Parse(file)
			if err != nil {
				return err
			}
			if f.Expect = expect; *path == "" {
				return a.printJSON(f)
			}
			return writeFixture(*path, f)
		})
	}
	return cmd
}

func writeFixture(path string, f fixture.Fixture) error {
	data, err := render.JSON(f, "  ")
	if err != nil {
		return err
	}
	out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return fmt.Errorf("%s exists; remove it, or name another file", path)
	} else if err != nil {
		return err
	}
	_, err = out.Write(data)
	return errors.Join(err, out.Close())
}
