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
With --brokers, it reads the first message of a conflict from Kafka.
With --registry-url, it shows an encoded key or payload as JSON.`,
		Example: `  postroom show parked:12
  postroom show operation:charge@order:1042 --json
  postroom show parked:12 --payload > payload.json`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.complete(listRefs("")),
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	payload := cmd.Flags().Bool("payload", false, "print only the payload or the input, byte for byte unless to a terminal")
	original := cmd.Flags().Bool("original", false, "like --payload, for the payload before it was corrected")
	decoded := cmd.Flags().Bool("decoded", false, "with --payload or --original, print the JSON that the schema registry gives")
	a.RegistryFlag(cmd.Flags())
	cmd.MarkFlagsMutuallyExclusive("json", "payload", "original")
	var k cli.KafkaFlags
	k.Register(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *decoded && !*payload && !*original {
			return cli.Usagef("--decoded goes with --payload or --original")
		}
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
				return a.printContent(d, *original, *decoded)
			}
			p := a.page()
			p.Database = p.Only
			p.Detail(d)
			return p.Print(a.Stdout)
		})
	}
	return cmd
}

func (a *app) printContent(d admin.Detail, original, decoded bool) error {
	var (
		content  []byte
		decoding *admin.Decoding
	)
	switch {
	case original && (d.Message == nil || !d.Message.Corrected):
		return errors.New("it has not been corrected")
	case original:
		content, decoding = d.Message.Original, d.Decoded.Original
	case d.Message != nil:
		content, decoding = d.Message.Payload, d.Decoded.Payload
	case d.Conflict != nil:
		content = d.Conflict.Second
	case d.Operation != nil:
		content = d.Operation.Input
	}
	switch {
	case content == nil:
		return errors.New("it has no payload: it is a tombstone, or was applied or erased")
	case decoded && decoding == nil:
		return errors.New("the payload is not in a schema registry's wire format, or no --registry-url was given")
	case decoded && decoding.Error != "":
		return errors.New("the payload could not be decoded: " + decoding.Error)
	case decoded:
		content = []byte(decoding.JSON + "\n")
	}
	if render.IsTerminal(a.Stdout) {
		var p render.Page
		p.Payload(content)
		return p.Print(a.Stdout)
	}
	_, err := a.Stdout.Write(content)
	return err
}
