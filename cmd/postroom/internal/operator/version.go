package operator

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/postroom/postroom/internal/pg/pgschema"
)

type buildVersion struct {
	Version string `json:"version"`
	Schema  int    `json:"schema"`
	Go      string `json:"go"`
}

func (a *app) versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print this build's version and the schema version that it needs",
		Example: "  postroom version --json",
		Args:    cobra.NoArgs,
	}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(*cobra.Command, []string) error {
		v := buildVersion{"(devel)", pgschema.Needed, runtime.Version()}
		if info, ok := debug.ReadBuildInfo(); ok {
			v.Version = cmp.Or(info.Main.Version, v.Version)
		}
		if *asJSON {
			return a.printJSON(v)
		}
		_, err := fmt.Fprintf(a.Stdout, "postroom %s, schema %d, %s\n", v.Version, v.Schema, v.Go)
		return err
	}
	return cmd
}
