package cli

import (
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/postroom/postroom/kafkaio"
)

// KafkaFlags are the settings of each command that talks to Kafka.
type KafkaFlags struct {
	cfg        kafkaio.Config
	extensions []string
}

// Register adds the flags.
func (k *KafkaFlags) Register(flags *pflag.FlagSet) {
	own := pflag.NewFlagSet("kafka", pflag.ContinueOnError)
	own.StringArrayVar(&k.cfg.Brokers, "brokers", nil, "Kafka brokers as `host:port`, separated by commas")
	own.StringVar(&k.cfg.ClientID, "kafka-client-id", "postroom", "`name` in the brokers' logs and quotas")
	own.DurationVar(&k.cfg.Timeout, "kafka-timeout", 10*time.Second, "longest wait for a broker to connect or answer")

	tls := &k.cfg.TLS
	own.BoolVar(&tls.Enabled, "kafka-tls", false, "use TLS; any other TLS flag implies it")
	own.StringVar(&tls.CAFile, "kafka-tls-ca", "", "PEM `file` of authorities to trust in place of the system's")
	own.StringVar(&tls.CertFile, "kafka-tls-cert", "", "PEM `file` with the client certificate, read for each new connection")
	own.StringVar(&tls.KeyFile, "kafka-tls-key", "", "PEM `file` with the client certificate's key")
	own.StringVar(&tls.ServerName, "kafka-tls-server-name", "", "`name` to expect in the brokers' certificates")

	sasl := &k.cfg.SASL
	own.StringVar(&sasl.Mechanism, "kafka-sasl", "", "`mechanism`: plain, scram-sha-256, scram-sha-512 or oauthbearer")
	own.StringVar(&sasl.Username, "kafka-username", "", "SASL user `name`")
	own.StringVar(&sasl.Password, "kafka-password", "", "SASL `password` or token; other users can see a flag, so prefer the variable")
	own.StringVar(&sasl.PasswordFile, "kafka-password-file", "", "`file` with the password or token, read for each new connection")
	own.StringVar(&sasl.PasswordCommand, "kafka-password-command", "", "shell `command` that prints the password or token, run for each new connection")
	own.StringSliceVar(&k.extensions, "kafka-sasl-extension", nil, "OAUTHBEARER extensions as `name=value`, separated by commas")

	own.VisitAll(func(f *pflag.Flag) { FromEnv(own, f.Name) })
	flags.AddFlagSet(own)
}

// Client is for commands that need Kafka.
func (k *KafkaFlags) Client() (*kafkaio.Client, error) {
	if len(k.cfg.Brokers) == 0 {
		return nil, Usagef("no brokers: give --brokers, or set POSTROOM_BROKERS")
	}
	cfg := k.cfg
	cfg.SASL.Extensions = map[string]string{}
	for _, pair := range k.extensions {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, Usagef("--kafka-sasl-extension takes name=value")
		}
		cfg.SASL.Extensions[name] = value
	}
	client, err := kafkaio.New(cfg)
	if err != nil {
		return nil, usageError{err}
	}
	return client, nil
}

// OptionalClient is for commands that say more with Kafka. It returns nil if no brokers are given.
func (k *KafkaFlags) OptionalClient() (*kafkaio.Client, error) {
	if len(k.cfg.Brokers) == 0 {
		return nil, nil
	}
	return k.Client()
}
