package oncehttp

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// A Verifier checks that a webhook is genuine and fresh, and returns the id that its sender repeats
// in each delivery. The id must be covered by the signature. The error is logged, and not sent.
type Verifier func(header http.Header, body []byte) (id string, err error)

const (
	webhookTolerance = 5 * time.Minute
	// maxSignatures bounds the work that a stranger can ask for.
	maxSignatures = 8
	minSecret     = 16
)

// StandardWebhooks verifies signatures as the Standard Webhooks specification has them, and allows
// the timestamp five minutes either way. Each key is a secret ("whsec_...") or an ed25519 public key
// ("whpk_..."). Any of them may match, so give both the old and the new one during a rotation.
func StandardWebhooks(keys ...string) (Verifier, error) {
	if len(keys) == 0 {
		return nil, errors.New("oncehttp: StandardWebhooks needs the sender's secret or public key")
	}
	var ring keyRing
	for i, key := range keys {
		if err := ring.add(strings.TrimSpace(key)); err != nil {
			return nil, fmt.Errorf("oncehttp: webhook key %d of %d %w", i+1, len(keys), err)
		}
	}
	return ring.verify, nil
}

type keyRing struct {
	secrets []*standardwebhooks.Webhook
	public  []ed25519.PublicKey
}

// add never quotes the key.
func (k *keyRing) add(key string) error {
	if strings.HasPrefix(key, "whsk_") {
		return errors.New("is the sender's private key; use the public one, which begins with whpk_")
	}
	if encoded, ok := strings.CutPrefix(key, "whpk_"); ok {
		raw, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil || len(raw) != ed25519.PublicKeySize {
			return errors.New("is not whpk_ followed by 32 bytes in base64")
		}
		k.public = append(k.public, raw)
		return nil
	}
	raw, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(key, "whsec_"))
	if err != nil || len(raw) < minSecret {
		return fmt.Errorf("is not whsec_ followed by at least %d bytes in base64", minSecret)
	}
	secret, err := standardwebhooks.NewWebhookRaw(raw)
	if err != nil {
		return fmt.Errorf("is not usable: %w", err)
	}
	k.secrets = append(k.secrets, secret)
	return nil
}

func (k *keyRing) verify(header http.Header, body []byte) (string, error) {
	id := header.Get(standardwebhooks.HeaderWebhookID)
	signatures := strings.Fields(strings.Join(header.Values(standardwebhooks.HeaderWebhookSignature), " "))
	seconds, err := strconv.ParseInt(header.Get(standardwebhooks.HeaderWebhookTimestamp), 10, 64)
	now, tolerance := time.Now().Unix(), int64(webhookTolerance.Seconds())
	switch {
	case id == "" || len(signatures) == 0 || err != nil:
		return "", errors.New("webhook-id, webhook-timestamp or webhook-signature is missing or malformed")
	case strings.Contains(id, "."):
		// Full stops part the signed fields, so one signature could otherwise be read as another webhook.
		return "", errors.New("webhook-id has a full stop")
	case len(signatures) > maxSignatures:
		return "", fmt.Errorf("webhook-signature has more than %d signatures", maxSignatures)
	case seconds < now-tolerance || seconds > now+tolerance:
		return "", fmt.Errorf("webhook-timestamp is more than %v from now; check both clocks", webhookTolerance)
	}

	signed := http.Header{}
	signed.Set(standardwebhooks.HeaderWebhookID, id)
	signed.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(seconds, 10))
	signed.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	for _, secret := range k.secrets {
		if secret.VerifyIgnoringTimestamp(body, signed) == nil {
			return id, nil
		}
	}
	// The library has no asymmetric signatures.
	if len(k.public) > 0 && k.matchesPublic(signatures, fmt.Appendf(nil, "%s.%d.%s", id, seconds, body)) {
		return id, nil
	}
	return "", errors.New("no signature matches; check the secret, and that nothing alters the body on its way")
}

func (k *keyRing) matchesPublic(signatures []string, content []byte) bool {
	for _, signature := range signatures {
		encoded, ok := strings.CutPrefix(signature, "v1a,")
		raw, err := base64.StdEncoding.DecodeString(encoded)
		if ok && err == nil && slices.ContainsFunc(k.public, func(key ed25519.PublicKey) bool { return ed25519.Verify(key, content, raw) }) {
			return true
		}
	}
	return false
}
