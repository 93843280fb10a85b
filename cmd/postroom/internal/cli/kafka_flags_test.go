package cli

import (
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestKafkaFlags_ComeFromFlagsThenTheEnvironment(t *testing.T) {
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "relay", "hunter2"))
	testenv.Must(t, err)
	defer fake.Close()
	env := map[string]string{
		"POSTROOM_BROKERS": fake.ListenAddrs()[0], "POSTROOM_KAFKA_SASL": "scram-sha-256",
		"POSTROOM_KAFKA_USERNAME": "other", "POSTROOM_KAFKA_PASSWORD": "hunter2",
	}
	call := func(args ...string) (string, error) {
		var out strings.Builder
		var flags KafkaFlags
		cmd := &cobra.Command{Use: "probe", RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := flags.Client()
			if err == nil {
				_, err = client.Brokers(cmd.Context())
			}
			return err
		}}
		flags.Register(cmd.Flags())
		root := (&App{Stdout: &out, Stderr: &out, Getenv: func(name string) string { return env[name] }}).Root()
		root.AddCommand(cmd)
		root.SetArgs(append([]string{"probe"}, args...))
		err := root.ExecuteContext(t.Context())
		return out.String(), err
	}

	if _, err := call("--kafka-username", "relay"); err != nil {
		t.Error(err)
	}
	if _, err := call(); err == nil {
		t.Error("the wrong user logged in")
	}
	if help, _ := call("--help"); !strings.Contains(help, "$POSTROOM_KAFKA_TLS_CA") || strings.Contains(help, "hunter2") {
		t.Errorf("the help is:\n%s", help)
	}
	for _, wrong := range []string{"--brokers=a:0", "--kafka-sasl=gssapi", "--kafka-sasl-extension=x", "--kafka-password-file=also"} {
		if _, err := call(wrong); !errors.As(err, new(usageError)) {
			t.Errorf("%s gave %v, want a usage error", wrong, err)
		}
	}
}
