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
	listLane  = "list"
	watchLane = "watch"
)

var errLeaseLost = errors.New("another replica may have taken the job over")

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
	if c.maySend != nil && !c.maySend() {
		done(false)
		return reply{}, errLeaseLost
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	sent := time.Now()
	body, err := c.do(ctx, r)
	done(isOverloaded(err))
	return reply{body: body, sent: sent}, err
}

// do sends a request. A server that is starting refuses requests until it has loaded its roles,
// so a refusal at such a time counts only if it is repeated once the server is ready.
func (c *Client) do(ctx context.Context, r *rest.Request) ([]byte, error) {
	result := r.Do(ctx)
	c.cluster.noteOutage(result.Error())
	if c.cluster.mayBeStarting(result.Error()) {
		if err := c.cluster.checkReady(ctx); err != nil {
			return nil, err
		}
		result = r.Do(ctx)
	}
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}

// noteOutage records the time if an error shows that the API server was not reached.
func (c *Cluster) noteOutage(err error) {
	if err == nil || errors.Is(err, context.Canceled) || apierrors.IsUnauthorized(err) {
		return
	}
	// A proxy in front of the server answers for it, but not with a Status.
	serverAnswered := errors.As(err, new(apierrors.APIStatus)) && !apierrors.IsUnexpectedServerError(err)
	if Classify(err) == Transient && !serverAnswered {
		c.lastOutage.Store(time.Now().UnixNano())
	}
}

// mayBeStarting reports whether an error is a refusal that came soon after an outage.
func (c *Cluster) mayBeStarting(err error) bool {
	refused := apierrors.IsUnauthorized(err) || Classify(err) == Forbidden
	return refused && time.Since(time.Unix(0, c.lastOutage.Load())) < restartWindow
}
