package operator

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/render"
)

func (a *app) showCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show CASE",
		Short: "Show one case: its content, its history, what waits behind it and what you can do",
		Long: `Show one case: its content, its history, what waits behind it and what you can do.
Name it by its ref from 'postroom list', or by a message id or an operation's key.
With --brokers, it reads the first message of a conflict from Kafka.`,
		Example: `  postroom show parked:12
  postroom show operation:charge@order:1042 --json
  postroom show parked:12 --payload > payload.json`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(listRefs("")),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	payload := cmd.Flags().Bool("payload", false, "print only the payload or the input, byte for byte unless to a terminal")
	original := cmd.Flags().Bool("original", false, "like --payload, for the payload before it was corrected")
	cmd.MarkFlagsMutuallyExclusive("json", "payload", "original")
	var k cli.KafkaFlags
	k.Register(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := a.unqualify(&args[0]); err != nil {
			return err
		}
		return a.WithAdmin(&k, func(one *admin.Admin) error {
			ref, err := findRef(cmd.Context(), one, args[0])
			if err != nil {
				return err
			}
			d, err := one.Case(cmd.Context(), ref)
			switch {
			case err != nil:
				return err
			case *asJSON:
				return a.printJSON(d)
			case *payload || *original:
				return a.printContent(d, *original)
			}
			p := a.page()
			p.Database = p.Only
			p.Detail(d)
			return p.Print(a.Stdout)
		})
	}
	return cmd
}

func (a *app) printContent(d admin.Detail, original bool) error {
	var content []byte
	switch {
	case original && (d.Message == nil || !d.Message.Corrected):
		return errors.New("it has not been corrected")
	case original:
		content = d.Message.Original
	case d.Message != nil:
		content = d.Message.Payload
	case d.Conflict != nil:
		content = d.Conflict.Second
	case d.Operation != nil:
		content = d.Operation.Input
	}
	if content == nil {
		return errors.New("it has no payload: it is a tombstone, or was applied or erased")
	}
	if render.IsTerminal(a.Stdout) {
		var p render.Page
		p.Payload(content)
		return p.Print(a.Stdout)
	}
	_, err := a.Stdout.Write(content)
	return err
}
