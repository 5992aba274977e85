/* UD messages on the network, for the program's QPs and for QP 1. */
#pragma once

#include "device/link.h"
#include "wire/envelope.h"

/* Fits av_link.execute. */
enum av_step av_datagram_send(struct av_qp *qp, const struct ibv_send_wr *wr, uint32_t length,
			      struct av_cause *cause);

/* With no lock of the device held. wire_length is that of the UDP payload. */
void av_datagram_receive(const struct av_port *port, const struct av_envelope *envelope,
			 const struct av_packet *packet, size_t wire_length);
/* On the engine thread, with no lock held. */
void av_mad_receive(const struct av_envelope *envelope, const struct av_packet *packet);
