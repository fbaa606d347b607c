//! Port specifications and link addresses, as people type them. No port is opened.

#![cfg_attr(fuzzing, no_main)]

use pollwire_fuzz::{Input, assert_printable, target};
use pollwire_pmd::{LinkAddress, PortSpec};

target!(run, seeds, rounds = 20_000);

fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "verbs:mlx5_0/1,pkey=0x8001,qkey=2843,gid=3,rx=flat,csum=off",
        "verbs:rxe0,gid=fe80::1",
        "shm:lab, mtu=2044, grh=on",
        "memif:/run/vpp/memif.sock,role=client,id=1,slots=256,buffer=2048",
        "memif:@name,uid=1000",
        "xdp:eth0,force=yes,mode=generic,zerocopy=off",
        "tap:lan0,offloads=off",
        "pcap:in.pcap,out=out.pcap,mtu=1500,address=02:00:00:00:01:fe",
        "02:00:00:00:01:fe",
        "00:00:00:48:fe:80:00:00:00:00:00:00:00:02:c9:03:00:00:00:01",
    ];
    seeds.map(Vec::from).into()
}

fn run(input: &mut Input) {
    let text = input.text();
    if let Ok(address) = text.parse::<LinkAddress>() {
        assert_eq!(address.to_string().parse(), Ok(address));
    }
    let spec: PortSpec = match text.parse() {
        Ok(spec) => spec,
        Err(error) => return assert_printable(&error.to_string()),
    };
    assert_printable(&spec.to_string());
    assert!(spec.most_mtu() >= 68);
    spec.needs();
    // Written out, or with its options in another order and spaced, it is the same port.
    let mut parts: Vec<_> = text.split(',').collect();
    parts[1..].reverse();
    for other in [spec.to_string(), parts.join(" , ")] {
        let other: PortSpec = other.parse().unwrap();
        assert_eq!(format!("{other:?}"), format!("{spec:?}"));
    }
}
