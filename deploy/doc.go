// Package deploy holds the image, the Helm chart and the pipeline examples.
//
// Its tests need no container engine. They install the chart with Helm on a real
// control plane, and then do the kubelet's work themselves: they write the Pod's
// volumes to a folder, and run teardownd with the Pod's arguments and token.
package deploy
