package testcluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync/atomic"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// WebhookOptions say how the API server reaches a Webhook.
type WebhookOptions struct {
	// Namespace and Service name a ClusterIP Service, and the webhook answers
	// only while that exists. Without them it is reached by URL.
	Namespace, Service string
	// NeedsPod also requires a Pod behind the Service that is not terminating.
	NeedsPod bool
}

// A Decision answers an admission request. Nil cuts the connection.
type Decision func(context.Context, *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse

// Allow admits every request.
func Allow() Decision {
	return func(context.Context, *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		return &admissionv1.AdmissionResponse{Allowed: true}
	}
}

// Deny refuses every request with this HTTP status and message.
func Deny(code int32, message string) Decision {
	return func(context.Context, *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		return &admissionv1.AdmissionResponse{Result: &metav1.Status{Code: code, Message: message}}
	}
}

// NeverAnswer hangs until the API server gives up.
func NeverAnswer() Decision {
	return func(ctx context.Context, _ *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
		<-ctx.Done()
		return nil
	}
}

// Webhook is an admission and conversion webhook server. It starts by allowing
// everything, and converts an object by changing only its apiVersion.
type Webhook struct {
	// CABundle verifies the server, for registrations written by hand.
	CABundle []byte

	cluster  *Cluster
	options  WebhookOptions
	address  string
	route    string
	stop     func() error
	decision atomic.Pointer[Decision]
	down     atomic.Bool
	calls    atomic.Int64
}

// StartWebhook starts the server. It creates nothing in the cluster: apply
// Backend, and Configuration or WidgetCRD.
func (c *Cluster) StartWebhook(options WebhookOptions) (_ *Webhook, err error) {
	w := &Webhook{CABundle: c.ca.certPEM, cluster: c, options: options}
	w.Decide(Allow())
	server := &http.Server{Handler: http.HandlerFunc(w.serve), Protocols: new(http.Protocols)}
	// A connection that stayed open would outlive the Service it was made for.
	server.Protocols.SetHTTP1(true)
	server.SetKeepAlivesEnabled(false)
	name := "localhost"
	if options.Service != "" {
		name = options.Service + "." + options.Namespace + ".svc"
	}
	w.address, w.stop, err = c.serveTLS(name, server)
	if err != nil {
		return nil, err
	}
	w.route = w.address
	if options.Service != "" {
		w.route = options.Namespace + "/" + options.Service
	}
	c.routes.Store(w.route, w)
	return w, nil
}

// Stop ends the server. Its registrations stay, and fail.
func (w *Webhook) Stop() error {
	w.cluster.routes.CompareAndDelete(w.route, w)
	return w.stop()
}

// Decide sets the answer to admission requests from now on.
func (w *Webhook) Decide(decision Decision) { w.decision.Store(&decision) }

// SetDown makes the server refuse connections, or accept them again.
func (w *Webhook) SetDown(down bool) { w.down.Store(down) }

// Calls is the number of admission and conversion requests received.
func (w *Webhook) Calls() int { return int(w.calls.Load()) }

func (w *Webhook) dial(ctx context.Context) (net.Conn, error) {
	if w.down.Load() {
		return nil, errNoBackend
	}
	return new(net.Dialer).DialContext(ctx, "tcp", w.address)
}

func (w *Webhook) dialThrough(ctx context.Context, service *corev1.Service) (net.Conn, error) {
	if w.options.NeedsPod {
		pods, err := w.cluster.Typed.CoreV1().Pods(service.Namespace).List(ctx, metav1.ListOptions{
			LabelSelector: labels.Set(service.Spec.Selector).String(),
		})
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil }) {
			return nil, fmt.Errorf("no endpoints available for service %q", service.Name)
		}
	}
	return w.dial(ctx)
}

// serve tells reviews apart by kind, so a registration may use any path.
func (w *Webhook) serve(out http.ResponseWriter, r *http.Request) {
	w.calls.Add(1)
	var review struct {
		metav1.TypeMeta
		Request  json.RawMessage `json:"request,omitempty"`
		Response any             `json:"response,omitempty"`
	}
	err := json.NewDecoder(r.Body).Decode(&review)
	if err == nil && review.Kind == "ConversionReview" {
		review.Response, err = convert(review.Request)
	} else if err == nil {
		review.Response, err = w.admit(r.Context(), review.Request)
	}
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	review.Request = nil
	writeJSON(out, http.StatusOK, review)
}

func (w *Webhook) admit(ctx context.Context, raw []byte) (*admissionv1.AdmissionResponse, error) {
	var request admissionv1.AdmissionRequest
	if err := json.Unmarshal(raw, &request); err != nil {
		return nil, err
	}
	response := (*w.decision.Load())(ctx, &request).DeepCopy()
	if response == nil {
		return nil, errors.New("no answer")
	}
	response.UID = request.UID
	return response, nil
}

func convert(raw []byte) (map[string]any, error) {
	var request struct {
		UID               string
		DesiredAPIVersion json.RawMessage
		Objects           []map[string]json.RawMessage
	}
	if err := json.Unmarshal(raw, &request); err != nil {
		return nil, err
	}
	for _, object := range request.Objects {
		object["apiVersion"] = request.DesiredAPIVersion
	}
	return map[string]any{
		"uid":              request.UID,
		"convertedObjects": request.Objects,
		"result":           metav1.Status{Status: metav1.StatusSuccess},
	}, nil
}

func writeJSON(w http.ResponseWriter, code int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // It fails only if the client has left.
}
