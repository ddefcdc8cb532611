package deploy

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"
)

const projectID = "4711"

// issuer is an OpenID provider on loopback, at /github and at /gitlab.
type issuer struct {
	*httptest.Server
	key *rsa.PrivateKey
}

var base64URL = base64.RawURLEncoding.EncodeToString

func startIssuer() (*issuer, error) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/{provider}/.well-known/openid-configuration", func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, `{"issuer": "https://%[1]s/%[2]s", "jwks_uri": "https://%[1]s/keys"}`,
			r.Host, r.PathValue("provider"))
	})
	mux.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"keys": [{"kty": "RSA", "alg": "RS256", "e": "AQAB", "n": %q}]}`, base64URL(key.N.Bytes()))
	})
	return &issuer{httptest.NewTLSServer(mux), key}, nil
}

// configure fills in the example as a user would, with this issuer in place of the real ones.
func (i *issuer) configure(example, path string) error {
	text, err := os.ReadFile(example)
	if err != nil {
		return err
	}
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: i.Certificate().Raw})
	ca := fmt.Sprintf("\n      certificateAuthority: %q", certificate)
	filled := strings.NewReplacer(
		"YOUR_PROJECT_ID", projectID,
		"https://token.actions.githubusercontent.com", i.URL+"/github"+ca,
		"https://gitlab.com", i.URL+"/gitlab"+ca,
	).Replace(string(text))
	if strings.Count(filled, "https://") != strings.Count(filled, i.URL) {
		return fmt.Errorf("%s has an issuer that the tests do not replace", example)
	}
	return os.WriteFile(path, []byte(filled), 0o600)
}

func (i *issuer) token(t *testing.T, provider, audience string, claims map[string]any) string {
	all := map[string]any{"iss": i.URL + "/" + provider, "aud": audience, "exp": time.Now().Add(20 * time.Minute).Unix()}
	maps.Copy(all, claims)
	text := base64URL([]byte(`{"alg":"RS256"}`)) + "." + base64URL(must(json.Marshal(all))(t))
	digest := sha256.Sum256([]byte(text))
	return text + "." + base64URL(must(rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, digest[:]))(t))
}
