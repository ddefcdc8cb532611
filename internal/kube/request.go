package kube

import (
	"context"
	"errors"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	"teardown.dev/teardown/internal/snapshot"
)

const (
	// writeTimeout outlasts the slowest admission webhook, so that its own error is seen.
	writeTimeout = 35 * time.Second
	getTimeout   = 10 * time.Second
	listTimeout  = 25 * time.Second
	// restartWindow is how long an API server that has come back may take to load its roles.
	restartWindow = 15 * time.Second

	readLane  = "read"
	scanLane  = "scan"
	watchLane = "watch"
)

var errNotEntitled = errors.New("another replica may have taken the job over")

// request starts a request for a collection or, with a name, one object.
func (c *Client) request(verb string, t *snapshot.Type, namespace, name string) *rest.Request {
	// client-go would otherwise repeat a DELETE unseen, and hold its turn while it waits.
	r := c.rest.Verb(verb).MaxRetries(0).AbsPath(groupPath(t)).Resource(t.Resource)
	if t.Namespaced && namespace != "" {
		r = r.Namespace(namespace)
	}
	if name != "" {
		r = r.Name(name)
	}
	return r
}

func groupPath(t *snapshot.Type) string {
	if strings.Contains(t.APIVersion, "/") {
		return "/apis/" + t.APIVersion
	}
	return "/api/" + t.APIVersion
}

// reply is a request's answer, and when the request left the queue.
type reply struct {
	body []byte
	sent time.Time
}

// send makes one attempt, in its turn.
func (c *Client) send(ctx context.Context, lane string, timeout time.Duration, r *rest.Request) (reply, error) {
	done, err := c.cluster.limiter.acquire(ctx, c.flow, lane)
	if err != nil {
		return reply{}, err
	}
	if c.entitled != nil && !c.entitled() {
		done(false)
		return reply{}, errNotEntitled
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	sent := time.Now()
	result := r.Do(ctx)
	if err = result.Error(); c.cluster.doubtful(err) {
		// A server that is starting answers before it has loaded its roles.
		if err = c.cluster.ready(ctx); err == nil {
			result = r.Do(ctx)
			err = result.Error()
		}
	}
	done(overloaded(err))
	if err != nil {
		return reply{sent: sent}, err
	}
	body, err := result.Raw()
	return reply{body, sent}, err
}

// doubtful reports whether a refusal came soon after a sign that the API server
// was away, and notes such signs.
func (c *Cluster) doubtful(err error) bool {
	if err == nil || errors.Is(err, context.Canceled) {
		return false
	}
	// A proxy in front of the server answers for it, but not with a Status.
	if Classify(err) == Transient && (!errors.As(err, new(apierrors.APIStatus)) || apierrors.IsUnexpectedServerError(err)) && !apierrors.IsUnauthorized(err) {
		c.away.Store(time.Now().UnixNano())
	}
	refused := apierrors.IsUnauthorized(err) || Classify(err) == Forbidden
	return refused && time.Since(time.Unix(0, c.away.Load())) < restartWindow
}
