package deploy

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// The file must suit every version of Kubernetes that teardown supports. To try an older
// one, run this test with TEARDOWN_CONTROL_PLANE: an API server that rejects the file does not start.
func TestTheAuthenticationExample(t *testing.T) {
	t.Parallel()
	t.Log("Kubernetes", must(cluster.Typed.Discovery().ServerVersion())(t))
	require.Contains(t, example(t, "authentication.yaml"), "\napiVersion: apiserver.config.k8s.io/v1beta1\n",
		"Kubernetes 1.30 does not know v1")

	for provider, claims := range map[string]struct{ name, id string }{
		"github": {"repository", "repository_id"},
		"gitlab": {"project_path", "project_id"},
	} {
		token := func(audience, project string) string {
			return identity.token(t, provider, audience, map[string]any{claims.name: "acme/shop", claims.id: project})
		}
		var user authenticationv1.UserInfo
		// The API server fetches an issuer's keys in the background.
		await(t, "the cluster to accept "+provider, func(ctx context.Context) (bool, error) {
			var err error
			user, err = userOfToken(ctx, token("teardown", projectID))
			return err == nil, err
		})
		require.Equal(t, provider+":acme/shop", user.Username)
		require.Contains(t, user.Groups, "preview-cleaners")

		for _, stranger := range []string{token("teardown", "1"), token("other", projectID)} {
			_, err := userOfToken(t.Context(), stranger)
			require.True(t, apierrors.IsUnauthorized(err), err)
		}
	}
}

func userOfToken(ctx context.Context, token string) (authenticationv1.UserInfo, error) {
	client, err := kubernetes.NewForConfig(cluster.ConfigFor(token))
	if err != nil {
		return authenticationv1.UserInfo{}, err
	}
	reviews := client.AuthenticationV1().SelfSubjectReviews()
	review, err := reviews.Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return authenticationv1.UserInfo{}, err
	}
	return review.Status.UserInfo, nil
}
