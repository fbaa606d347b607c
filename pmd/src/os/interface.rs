//! A Linux network interface, reached through ioctls in the namespace where it was found.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::{io, iter, mem, ptr};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, netdevice};

use crate::MacAddress;

/// Commands from `linux/ethtool.h`.
mod ethtool {
    pub(super) const GDRVINFO: u32 = 0x03;
    pub(super) const GLINK: u32 = 0x0a;
    pub(super) const GFLAGS: u32 = 0x25;
    pub(super) const SFLAGS: u32 = 0x26;
    pub(super) const GCHANNELS: u32 = 0x3c;
    pub(super) const FLAG_RXVLAN: u32 = 1 << 8;
}

/// The argument of an interface ioctl.
pub(crate) struct Request(libc::ifreq);

impl Request {
    /// One about the interface `name`, which [`Interface::is_valid_name`] accepts.
    pub(crate) fn new(name: &str) -> Self {
        // SAFETY: every field is a number or a pointer, for which zero is valid.
        let mut request: libc::ifreq = unsafe { mem::zeroed() };
        for (to, from) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
            *to = from as libc::c_char;
        }
        Self(request)
    }

    pub(crate) fn with_flags(mut self, flags: libc::c_int) -> Self {
        self.0.ifr_ifru.ifru_flags = flags as libc::c_short;
        self
    }

    /// # Safety
    ///
    /// `command` takes an `ifreq`, and any pointer in this one is valid for it.
    pub(crate) unsafe fn issue(mut self, file: impl AsFd, command: u64) -> io::Result<Self> {
        // SAFETY: the caller vouches for the command.
        match unsafe { libc::ioctl(file.as_fd().as_raw_fd(), command as _, &raw mut self.0) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(self),
        }
    }
}

/// An interface, held by index so that it may be renamed.
#[derive(Debug)]
pub(crate) struct Interface {
    socket: OwnedFd,
    index: u32,
}

impl Interface {
    /// Whether Linux takes `name` as it stands.
    pub(crate) fn is_valid_name(name: &str) -> bool {
        let forbidden = |c: char| c.is_whitespace() || c.is_control() || "/:%".contains(c);
        name.len() < libc::IFNAMSIZ && !matches!(name, "." | "..") && !name.contains(forbidden)
    }

    /// Looks in the calling thread's network namespace.
    pub(crate) fn find(name: &str) -> io::Result<Self> {
        let socket =
            net::socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
        Ok(Self { index: netdevice::name_to_index(&socket, name)?, socket })
    }

    pub(crate) fn index(&self) -> u32 {
        self.index
    }

    /// Its name now. Fails once it is deleted or has left the namespace.
    pub(crate) fn name(&self) -> io::Result<String> {
        Ok(netdevice::index_to_name(&self.socket, self.index)?)
    }

    pub(crate) fn mtu(&self) -> io::Result<u32> {
        // SAFETY: the command takes no pointer, and fills in this field.
        Ok(unsafe { self.request()?.issue(&self.socket, libc::SIOCGIFMTU)?.0.ifr_ifru.ifru_mtu }
            as u32)
    }

    pub(crate) fn set_mtu(&self, mtu: u16) -> io::Result<()> {
        let mut request = self.request()?;
        request.0.ifr_ifru.ifru_mtu = mtu.into();
        // SAFETY: the command takes no pointer.
        unsafe { request.issue(&self.socket, libc::SIOCSIFMTU) }.map(drop)
    }

    /// Its address, or `None` if it is not an Ethernet interface.
    pub(crate) fn mac(&self) -> io::Result<Option<MacAddress>> {
        // SAFETY: the command takes no pointer, and fills in this field.
        let address = unsafe {
            self.request()?.issue(&self.socket, libc::SIOCGIFHWADDR)?.0.ifr_ifru.ifru_hwaddr
        };
        let mac = MacAddress(std::array::from_fn(|at| address.sa_data[at] as u8));
        Ok((address.sa_family == libc::ARPHRD_ETHER).then_some(mac))
    }

    /// Whether it is up and has a carrier.
    pub(crate) fn is_running(&self) -> io::Result<bool> {
        // The flag can lag the carrier by a second, so it serves only drivers that give no answer.
        match self.ethtool([ethtool::GLINK, 0]) {
            Ok([_, carrier]) => Ok(carrier != 0),
            Err(_) => Ok(self.flags()? & libc::IFF_RUNNING != 0),
        }
    }

    pub(crate) fn set_up(&self) -> io::Result<()> {
        let request = self.request()?.with_flags(self.flags()? | libc::IFF_UP);
        // SAFETY: the command takes no pointer.
        unsafe { request.issue(&self.socket, libc::SIOCSIFFLAGS) }.map(drop)
    }

    /// The name of its driver, such as `veth`, if it tells.
    pub(crate) fn driver(&self) -> Option<String> {
        let info: [u32; 9] = self.ethtool([ethtool::GDRVINFO]).ok()?;
        let name: Vec<u8> = info[1..].iter().flat_map(|word| word.to_ne_bytes()).collect();
        Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
    }

    /// How many queues it spreads received frames over, and how many it can send on.
    pub(crate) fn queues(&self) -> [usize; 2] {
        let [.., rx, tx, _, combined]: [u32; 9] =
            self.ethtool([ethtool::GCHANNELS]).unwrap_or_default();
        [rx, tx].map(|own| (own + combined).max(1) as usize)
    }

    /// Sets whether the device takes VLAN tags out of received frames, and says whether it did.
    pub(crate) fn strip_vlan_tags(&self, strip: bool) -> io::Result<bool> {
        let [_, flags] = self.ethtool([ethtool::GFLAGS])?;
        let did = flags & ethtool::FLAG_RXVLAN != 0;
        if did != strip {
            let [] = self.ethtool([ethtool::SFLAGS, flags ^ ethtool::FLAG_RXVLAN])?;
        }
        Ok(did)
    }

    /// The host's own addresses on it, apart from the link-local one that IPv6 makes unasked.
    pub(crate) fn host_addresses(&self) -> io::Result<Vec<IpAddr>> {
        let name = self.name()?;
        let mut list = ptr::null_mut();
        // SAFETY: the list is read as getifaddrs(3) lays it out, and is freed once, afterwards.
        unsafe {
            if libc::getifaddrs(&raw mut list) != 0 {
                return Err(io::Error::last_os_error());
            }
            let entries = iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref());
            let addresses = entries.filter_map(|entry| {
                // An IPv4 alias is labelled `eth0:1`.
                let label = CStr::from_ptr(entry.ifa_name).to_string_lossy();
                if label.split(':').next() != Some(&name) {
                    return None;
                }
                match entry.ifa_addr.as_ref()?.sa_family.into() {
                    libc::AF_INET => {
                        let bits = (*entry.ifa_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr;
                        Some(Ipv4Addr::from_bits(u32::from_be(bits)).into())
                    }
                    libc::AF_INET6 => {
                        let bytes = (*entry.ifa_addr.cast::<libc::sockaddr_in6>()).sin6_addr;
                        let address = std::net::Ipv6Addr::from_octets(bytes.s6_addr);
                        (!address.is_unicast_link_local()).then_some(address.into())
                    }
                    _ => None,
                }
            });
            let addresses = addresses.collect();
            libc::freeifaddrs(list);
            Ok(addresses)
        }
    }

    /// Turns off the device's address and VLAN filters for as long as the result is open.
    pub(crate) fn hear_everything(&self) -> io::Result<OwnedFd> {
        // Bound to no protocol, the socket itself receives nothing.
        let socket =
            net::socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        let membership = libc::packet_mreq {
            mr_ifindex: self.index as libc::c_int,
            mr_type: libc::PACKET_MR_PROMISC as libc::c_ushort,
            mr_alen: 0,
            mr_address: [0; 8],
        };
        let (value, len) = ((&raw const membership).cast(), size_of_val(&membership) as u32);
        let (fd, option) = (socket.as_raw_fd(), libc::PACKET_ADD_MEMBERSHIP);
        // SAFETY: the option reads a `packet_mreq`, which this is.
        match unsafe { libc::setsockopt(fd, libc::SOL_PACKET, option, value, len) } {
            0 => Ok(socket),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn request(&self) -> io::Result<Request> {
        // The link is watched for as long as a port is open, and fixed memory allows no allocation.
        Ok(Request::new(netdevice::index_to_name_inlined(&self.socket, self.index)?.as_str()))
    }

    fn flags(&self) -> io::Result<libc::c_int> {
        // SAFETY: the command takes no pointer, and fills in this field.
        Ok(unsafe {
            self.request()?.issue(&self.socket, libc::SIOCGIFFLAGS)?.0.ifr_ifru.ifru_flags
        }
        .into())
    }

    /// Sends the first words of an ethtool structure, and returns the first words of the answer.
    fn ethtool<const IN: usize, const OUT: usize>(&self, ask: [u32; IN]) -> io::Result<[u32; OUT]> {
        let mut words = [0u32; 64];
        words[..IN].copy_from_slice(&ask);
        let mut request = self.request()?;
        request.0.ifr_ifru.ifru_data = words.as_mut_ptr().cast();
        // SAFETY: the longest structure of our commands, `ethtool_drvinfo`, has 49 words.
        unsafe { request.issue(&self.socket, libc::SIOCETHTOOL) }?;
        Ok(std::array::from_fn(|at| words[at]))
    }
}
