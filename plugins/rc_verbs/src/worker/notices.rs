//! Takes in what the wire-up thread has made, and its word of connections that have ended.

use uct::Result;

use super::VerbsInterface;
use super::connection::{Connection, Phase};
use super::interface::watch;
use super::progress::Audience;
use crate::wireup::Notice;

impl VerbsInterface {
    #[cold]
    pub(super) fn take_notices(&mut self, audience: &mut impl Audience) -> Result<()> {
        for notice in self.mailbox.notices.take() {
            match notice {
                Notice::Station(station) => {
                    watch(&self.poller, station.completions.descriptor(), station.port.into())?;
                    let port = usize::from(station.port);
                    self.stations.0[port] = Some(*station);
                }
                Notice::Depot { port, depot } => self.stations.at(port).depot = Some(depot),
                Notice::Joined { channel, messenger, peer, dialled } => {
                    if !dialled {
                        let connection = Connection::new(channel, Phase::Called, peer);
                        self.owners.insert(channel, self.connections.insert(connection));
                    }
                    let Some(&index) = self.owners.get(&channel) else {
                        self.halt(messenger);
                        continue;
                    };
                    self.stations
                        .at(messenger.port)
                        .listeners
                        .insert(messenger.queue.number, index);
                    self.connections[index].messenger = Some(messenger);
                    // The called side could receive before it answered.
                    if dialled {
                        self.announce(index, audience);
                    }
                }
                Notice::Ready(channel) => {
                    if let Some(&index) = self.owners.get(&channel) {
                        self.announce(index, audience);
                    }
                }
                Notice::Track { channel, pairing, track } => {
                    if let Some(&index) = self.owners.get(&channel)
                        && let rails = &mut self.connections[index].rails
                        && let Some(rail) = rails.iter().position(|rail| rail.pairing == pairing)
                    {
                        self.owners.insert(track.serial, index);
                        rails[rail].track = Some(track);
                        self.connections[index].barred.retain(|&other| other != pairing);
                        self.pump(index, rail);
                    }
                }
                Notice::NoTrack { channel, pairing, cause } => {
                    if let Some(&index) = self.owners.get(&channel) {
                        self.bar(index, pairing, &cause, audience);
                    }
                }
                Notice::Closed(channel, cause) => {
                    if let Some(&index) = self.owners.get(&channel) {
                        self.end(index, cause);
                    }
                }
                Notice::Failed(cause) => return Err(cause),
            }
        }
        Ok(())
    }
}
