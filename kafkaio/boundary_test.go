package kafkaio_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
)

func TestBoundary_PasswordFunc(t *testing.T) {
	t.Parallel()
	for _, fail := range []func(){func() { panic("hunter2") }, runtime.Goexit} {
		client, err := kafkaio.New(kafkaio.Config{Brokers: testenv.Brokers(t), Timeout: 5 * time.Second, SASL: kafkaio.SASL{
			Mechanism: "OAUTHBEARER", PasswordFunc: func(context.Context) (string, error) { fail(); return "", nil },
		}})
		testenv.Must(t, err)
		_, err = client.Brokers(t.Context())
		if err == nil || !strings.Contains(err.Error(), "SASL password function") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want an error that names the function and not the panic's value", err)
		}
	}
}
