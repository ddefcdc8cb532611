package embedded

// Origin is how a job's cluster was reached, so that a later command can reach it
// the same way, and with no more rights.
type Origin struct {
	// Server is the API server's address.
	Server string `json:"server"`
	// Kubeconfig is set only if a flag named the file.
	Kubeconfig string `json:"kubeconfig,omitempty"`
	// Context, Cluster and User are names in the kubeconfig.
	Context string `json:"context,omitempty"`
	Cluster string `json:"cluster,omitempty"`
	User    string `json:"user,omitempty"`
	// The As fields say whom the job impersonates.
	As       string   `json:"as,omitempty"`
	AsUID    string   `json:"asUID,omitempty"`
	AsGroups []string `json:"asGroups,omitempty"`
	AsExtra  []string `json:"asExtra,omitempty"`
	// Credential names the flag, if any, that stood in for the kubeconfig user's
	// credentials. Its value is never kept.
	Credential string `json:"credential,omitempty"`
	// RequestKey is set by Create.
	RequestKey string `json:"requestKey,omitempty"`
}

// Origin returns how a job's cluster was reached.
func (h *Home) Origin(id string) (Origin, error) {
	var origin Origin
	if err := h.check(id); err != nil {
		return origin, err
	}
	err := readJSON(h.path(id, originSuffix), &origin)
	return origin, err
}
