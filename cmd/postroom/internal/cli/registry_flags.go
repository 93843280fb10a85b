package cli

import (
	"github.com/spf13/pflag"

	"github.com/postroom/postroom/codec/registry"
)

// RegistryFlag adds the flag of each command that shows or takes payloads.
func (a *App) RegistryFlag(flags *pflag.FlagSet) {
	flags.StringVar(&a.registryURL, "registry-url", "", "schema registry's `URL`, to show encoded payloads as JSON and take corrections as JSON")
	FromEnv(flags, "registry-url")
}

// openRegistry does not connect.
func (a *App) openRegistry() error {
	if a.registryURL == "" {
		return nil
	}
	cfg := registry.ConfigFromEnv(a.Getenv)
	cfg.URL = a.registryURL
	client, err := registry.New(cfg)
	if err != nil {
		return usageError{err}
	}
	a.registry = client
	return nil
}
