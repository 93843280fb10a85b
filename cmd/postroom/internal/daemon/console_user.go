package daemon

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/cmd/postroom/internal/daemon/consoleauth"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/wire/textfile"
)

func (a *app) consoleUserCommand() *cobra.Command {
	var (
		user console.User
		role string
	)
	cmd := &cobra.Command{
		Use:   "user NAME",
		Short: "Print a line for the console's --users-file",
		Long:  "Print a line for the console's --users-file. It asks for the password, or reads it from standard input.",
		Example: `  postroom console user oncall --role operator >> users
  postroom console user support --hide-payloads < password.txt >> users`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var known bool
			if user.Role, known = map[string]console.Role{"viewer": console.Viewer, "operator": console.Operator}[role]; !known {
				return cli.Usagef("--role is %q; use viewer or operator", role)
			}
			password, err := a.readNewPassword(cmd)
			if err != nil {
				return fmt.Errorf("read the password: %w", err)
			}
			user.Name = args[0]
			line, err := consoleauth.Line(user, password)
			if err != nil {
				return cli.Usage(err)
			}
			_, err = fmt.Fprintln(a.Stdout, line)
			return err
		},
	}
	cmd.Flags().StringVar(&role, "role", "viewer", "viewer, or operator to allow changes")
	cmd.Flags().BoolVar(&user.HidePayloads, "hide-payloads", false, "show this user no payloads, keys, headers, responses or error text")
	return cmd
}

func (a *app) readNewPassword(cmd *cobra.Command) (string, error) {
	file, ok := cmd.InOrStdin().(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) {
		data, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), 1024))
		if err == nil {
			data, err = textfile.Decode(data)
		}
		return strings.TrimRight(string(data), "\r\n"), err
	}
	fd := int(file.Fd())
	before, err := term.MakeRaw(fd) // in which Ctrl-C ends the reading, and the terminal is still restored
	if err != nil {
		return "", err
	}
	defer func() { _ = term.Restore(fd, before) }()
	terminal := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{file, a.Stderr}, "")
	password, err := terminal.ReadPassword("Password: ")
	if err != nil {
		return "", err
	}
	if again, err := terminal.ReadPassword("Again: "); err != nil || again != password {
		return "", errors.New("the two differ")
	}
	return password, nil
}
