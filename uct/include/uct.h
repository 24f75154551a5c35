// The C ABI between Ucxide and its modules. docs/plugins.md gives the rules and an example.
//
// Generated from the Rust sources: do not edit. To make it anew, run
//   UCXIDE_WRITE_HEADER=1 cargo test --package ucxide-uct --test header

#ifndef UCXIDE_UCT_H
#define UCXIDE_UCT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Begins the definition of what libuct_NAME.so exports: `UCT_MODULE(NAME) = { ... };`
#ifdef __cplusplus
#define UCT_MODULE(NAME) extern "C" __attribute__((visibility("default"))) const UctModule uct_module_##NAME
#else
#define UCT_MODULE(NAME) __attribute__((visibility("default"))) const UctModule uct_module_##NAME
#endif

// Initialises a `UctBytes` from a string literal.
#define UCT_TEXT(LITERAL) {(const uint8_t *)("" LITERAL), sizeof(LITERAL) - 1}

// A module with another major version is refused. Within one, the sizes tell versions apart.
#define Uct_MAJOR_VERSION 1

// What became of an operation that was not refused. The discriminants are the C ABI's statuses.
enum UctPosted
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // It is complete, and its token will not be reported.
  UctPosted_Done = 0,
  // It was taken, and its token will be reported once.
  UctPosted_Pending = 1,
  // Nothing was taken for lack of room: try again after progress. An armed interface signals
  // its descriptor when there is room.
  UctPosted_Busy = 2,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum UctPosted UctPosted;
#else
typedef int32_t UctPosted;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What kind of thing went wrong. The discriminants are the negative statuses of the C ABI.
enum UctErrorKind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Any failure of the system, a driver or the plugin that has no kind of its own.
  UctErrorKind_Failed = -1,
  // The component cannot do this, or not with this memory.
  UctErrorKind_Unsupported = -2,
  // An argument, or bytes from a peer, make no sense.
  UctErrorKind_Invalid = -3,
  // A setting has a bad value. This fails the context instead of leaving the component out.
  UctErrorKind_Setting = -4,
  // The driver or the device is not there.
  UctErrorKind_NoDevice = -5,
  // Memory, descriptors or another resource ran out.
  UctErrorKind_Exhausted = -6,
  // This transport does not lead to that peer.
  UctErrorKind_Unreachable = -7,
  // The connection has ended.
  UctErrorKind_Closed = -8,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum UctErrorKind UctErrorKind;
#else
typedef int32_t UctErrorKind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A borrowed array. Text is UTF-8 with no terminator.
typedef struct UctArray_u8 {
  // The first element; may be null if there is none.
  const uint8_t *data;
  // The number of elements.
  size_t count;
} UctArray_u8;

// Borrowed bytes or text. The C header needs this name, since C has no default for `T`.
typedef struct UctArray_u8 UctBytes;

// The declaration of a setting.
typedef struct UctSetting {
  // The size of this struct.
  size_t size;
  // Its full name, with `UCX_`.
  UctBytes name;
  // Less specific names that also set it, separated by commas.
  UctBytes fallbacks;
  // Its value when it is not set.
  UctBytes default_value;
  // What it does.
  UctBytes help;
} UctSetting;

// Takes the items of a list from the callee, one call each.
typedef struct UctVisitor_Setting {
  // The first argument of `visit`.
  void *context;
  // Takes one item.
  void (*visit)(void *context, const struct UctSetting *item);
} UctVisitor_Setting;

// The outcome of a call: a [`Posted`], or a negative [`ErrorKind`].
typedef int32_t UctStatus;

// A module's own pointer to one of its domains or interfaces, or the caller's to its state.
typedef void *UctThis;

// Takes bytes or text of any length from the callee. Each write appends.
typedef struct UctOutput {
  // The first argument of `write`.
  void *context;
  // Appends bytes.
  void (*write)(void *context, UctBytes bytes);
} UctOutput;

// Where a device sits on the PCI bus.
typedef struct UctPciAddress {
  // The PCI domain, or segment.
  uint32_t domain;
  // The bus within the domain.
  uint8_t bus;
  // The slot on the bus.
  uint8_t slot;
  // The function of the device in the slot.
  uint16_t function;
} UctPciAddress;
// Stands for "no PCI device" where the plugin ABI cannot use an `Option`.
#define UctPciAddress_NONE (UctPciAddress){ .domain = UINT32_MAX, .bus = UINT8_MAX, .slot = UINT8_MAX, .function = UINT16_MAX }

// What a component may ask for while it opens.
typedef struct UctServices {
  // The size of this table.
  size_t size;
  // The first argument of `setting`.
  UctThis context;
  // Writes the value of a setting and where it came from; false if it is not set.
  bool (*setting)(UctThis, UctBytes name, struct UctOutput value, struct UctOutput origin);
  // How far apart two PCI devices are; lower is nearer. This function lives for ever.
  uint32_t (*distance)(struct UctPciAddress, struct UctPciAddress);
} UctServices;

// The roles that a component plays. Each names the trait of `uct::plugin` behind it.
typedef uint64_t UctCapabilities;
// Recognises pointers to its memory type: `Detector`.
#define UctCapabilities_DETECT (uint64_t)1
// Allocates its memory type: `Allocator`.
#define UctCapabilities_ALLOCATE (uint64_t)(1 << 1)
// Maps memory of its type from other processes on this host: `Mapper`.
#define UctCapabilities_MAP (uint64_t)(1 << 2)
// Its mappings may be kept for later transfers.
#define UctCapabilities_KEEP_MAPPINGS (uint64_t)(1 << 3)
// Registers memory, for `PUT` and `GET` (which then need it) or for `COPY`: `Registrar`.
#define UctCapabilities_REGISTER (uint64_t)(1 << 4)
// Its registrations may be kept for later transfers.
#define UctCapabilities_KEEP_REGISTRATIONS (uint64_t)(1 << 5)
// Describes its memory type as a dma-buf: `Detector::export_dmabuf`.
#define UctCapabilities_DMABUF_EXPORT (uint64_t)(1 << 6)
// Registers device memory from a dma-buf.
#define UctCapabilities_DMABUF_IMPORT (uint64_t)(1 << 7)
// Carries messages, reliably and in order: `Messaging`.
#define UctCapabilities_MESSAGES (uint64_t)(1 << 8)
// Carries file descriptors: `Messaging::send_descriptor`.
#define UctCapabilities_DESCRIPTORS (uint64_t)(1 << 9)
// Carries payloads of any size straight between user buffers: `Bulk`.
#define UctCapabilities_BULK (uint64_t)(1 << 10)
// Writes a peer's memory: `RemoteAccess`.
#define UctCapabilities_PUT (uint64_t)(1 << 11)
// Reads a peer's memory: `RemoteAccess`.
#define UctCapabilities_GET (uint64_t)(1 << 12)
// `PUT` and `GET` run on the caller's CPU, so two peers that each move half are faster.
#define UctCapabilities_ACCESS_USES_CPU (uint64_t)(1 << 13)
// `PUT` and `GET` reach device memory as well as host memory.
#define UctCapabilities_ACCESS_DEVICE_MEMORY (uint64_t)(1 << 14)
// Copies to, from and within its memory type in this process: `DeviceCopy`.
#define UctCapabilities_COPY (uint64_t)(1 << 15)
// The user wants device memory reached directly or not at all: an error, never staging.
#define UctCapabilities_FORBID_STAGING (uint64_t)(1 << 16)
// Runs atomics of 8 bytes on a peer's memory: `RemoteAccess::atomic`. They are atomic among
// the peers that use one registration's key, but not with a CPU's.
#define UctCapabilities_ATOMICS (uint64_t)(1 << 17)
// A key that has died fits no later registration, so keys need not be called back from peers.
#define UctCapabilities_UNIQUE_KEYS (uint64_t)(1 << 18)
// Can make a connection of the TCP socket by which a peer has reached a listener.
#define UctCapabilities_SOCKETS (uint64_t)(1 << 19)

// The family of a piece of memory: host, CUDA, HIP, or one that a plugin brings.
//
// The id is the name itself, so vendors need no registry and peers agree without negotiation.
typedef uint8_t UctMemoryType[8];

// The time that an operation takes: `overhead + length / bandwidth`.
typedef struct UctCost {
  // Seconds, whatever the length.
  double overhead;
  // Bytes a second.
  double bandwidth;
} UctCost;

// How far a transport leads at most. Whether it leads to a given peer is found by trying.
typedef uint32_t UctReach;
// From a worker to itself.
#define UctReach_WORKER 0
// To processes on the same host.
#define UctReach_HOST 1
// To other hosts.
#define UctReach_NETWORK 2

// A domain's description of itself. Fields of roles that it does not play are ignored.
typedef struct UctAttributes {
  size_t size;
  // The roles that it plays.
  UctCapabilities capabilities;
  // The memory that it detects, allocates, maps or copies.
  UctMemoryType memory_type;
  // The kinds that it allocates, as a set of [`crate::memory::MemoryKind::bit`].
  uint64_t kinds;
  // The longest message, header and payload together: at least [`Attributes::LEAST_MESSAGE`].
  size_t max_message;
  // The longest key of a registration or an export: at most [`Attributes::MOST_KEY`].
  size_t max_key;
  // One message, from the sender's call to the receiver's buffer. The bandwidth is that of a
  // stream of the longest messages.
  struct UctCost message;
  // One put, get or bulk payload, to its completion.
  struct UctCost access;
  // Registering memory and releasing it again.
  struct UctCost register_;
  // One copy between two buffers of a device.
  struct UctCost device_copy;
  // One copy between a device and registered host memory, in the slower direction.
  struct UctCost host_copy;
  // The seconds lost whenever two processes take turns at copying within one device.
  double turn;
  // How far it leads.
  UctReach reach;
  // If it registers: the longest put or get of host memory that is better done with no local
  // registration, for which the handle 0 then stands. With 0 here, every one needs a registration.
  size_t max_unregistered;
} UctAttributes;
// Every messaging transport carries messages of this length.
#define UctAttributes_LEAST_MESSAGE 1024
// No key is longer than this.
#define UctAttributes_MOST_KEY 512

// A [`crate::Device`].
typedef struct UctDevice {
  // The size of this struct.
  size_t size;
  // Its name.
  UctBytes name;
  // Further facts, as lines of `name: value`.
  UctBytes details;
  // Where it is, or all ones.
  struct UctPciAddress pci;
} UctDevice;

// Takes the items of a list from the callee, one call each.
typedef struct UctVisitor_Device {
  // The first argument of `visit`.
  void *context;
  // Takes one item.
  void (*visit)(void *context, const struct UctDevice *item);
} UctVisitor_Device;

// How memory of some type was allocated. The set is open.
typedef uint32_t UctMemoryKind;
// The ordinary allocation of its type: host pages, or `cuMemAlloc` device memory.
#define UctMemoryKind_PLAIN 0
// Host pages that the GPU driver has locked.
#define UctMemoryKind_PINNED 1
// Memory that the driver migrates between host and device.
#define UctMemoryKind_MANAGED 2
// Device memory from a stream-ordered pool.
#define UctMemoryKind_POOL 3
// Device memory mapped into a reserved address range, chunk by chunk.
#define UctMemoryKind_VMM 4
// Host memory from the program's own allocator, which belongs to no memory domain.
#define UctMemoryKind_HEAP 5

// What can be done with an allocation.
typedef uint32_t UctMemoryFlags;
// The CPU reads and writes it at full speed: host and pinned memory, but not managed.
#define UctMemoryFlags_CPU (uint32_t)1
// Its allocator can export it for another process to map.
#define UctMemoryFlags_EXPORTABLE (uint32_t)(1 << 1)
// The export includes a file descriptor, so it needs a connection that carries those.
#define UctMemoryFlags_EXPORTS_DESCRIPTOR (uint32_t)(1 << 2)
// Kernels that its domain runs on its device can address it.
#define UctMemoryFlags_KERNEL (uint32_t)(1 << 3)
// A registration of any part should cover the whole allocation.
#define UctMemoryFlags_REGISTER_WHOLE (uint32_t)(1 << 4)
// A copy or fill by the application may still be queued although its call has returned.
// Each use of the memory starts by having its domain's `follow_for` wait for those.
#define UctMemoryFlags_QUEUED_COPIES (uint32_t)(1 << 5)
// The driver cannot make such calls finish before they return, so that stays so for ever.
// A peer that reached the memory without asking its owner could overtake them.
#define UctMemoryFlags_ASYNC_MEMOPS (uint32_t)(1 << 6)

// One allocation, as its memory domain describes it. For VMM memory that is one mapped chunk.
//
// The struct is part of the plugin ABI: it starts with its own size and only ever grows.
typedef struct UctMemoryInfo {
  size_t size;
  // Whose memory it is.
  UctMemoryType memory_type;
  // How it was allocated.
  UctMemoryKind kind;
  // What can be done with it.
  UctMemoryFlags flags;
  // Its first address.
  size_t base;
  // Its length in bytes.
  size_t length;
  // Names the allocation within its memory type and process, and is never reused.
  uint64_t id;
  // The ordinal of its device in this process; 0 for host memory.
  uint32_t device;
  // Where its device is, or [`PciAddress::NONE`].
  struct UctPciAddress pci;
} UctMemoryInfo;

// A run of bytes in this process, in any memory.
typedef struct UctSpan {
  // The first address.
  size_t address;
  // The number of bytes.
  size_t length;
} UctSpan;

// What peers may do with registered memory.
typedef uint32_t UctRights;
// They may read it.
#define UctRights_READ (uint32_t)1
// They may write it.
#define UctRights_WRITE (uint32_t)(1 << 1)
// They may run the transport's atomics on it, all of which then go through one device.
#define UctRights_ATOMIC (uint32_t)(1 << 2)

// A [`crate::RegisterRequest`].
typedef struct UctRegister {
  // The size of this struct.
  size_t size;
  // The allocation.
  const struct UctMemoryInfo *memory;
  // The bytes that will be used.
  struct UctSpan span;
  // Where they start in `dmabuf`.
  uint64_t dmabuf_offset;
  // The same bytes as a dma-buf, or -1.
  int32_t dmabuf;
  // What peers may do.
  UctRights rights;
} UctRegister;

// A registration or a mapping that a domain has made.
typedef struct UctRegistered {
  size_t size;
  // The domain's name for it.
  uint64_t handle;
  // What it covers in this process.
  struct UctSpan span;
  // A mapping that is this process's own allocation, and does not keep that alive. It is good for
  // one operation: once the allocation is freed, its addresses may hold anything.
  bool is_alias;
} UctRegistered;

// The functions of a domain.
typedef struct UctDomainTable {
  // The size of this table.
  size_t size;
  // Closes the domain, after all that was made from it.
  void (*close)(UctThis);
  // Describes the domain.
  UctStatus (*attributes)(UctThis, struct UctAttributes *attributes, struct UctOutput reason);
  // Lists its devices.
  UctStatus (*devices)(UctThis, struct UctVisitor_Device visitor, struct UctOutput reason);
  // Opens an interface.
  UctStatus (*open_interface)(UctThis, UctThis *interface, struct UctOutput reason);
  // Gives the id of the allocation at `address`; false if that is not its memory.
  bool (*allocation_id)(UctThis, size_t address, uint64_t *id);
  // Describes the allocation at `address`.
  UctStatus (*describe)(UctThis,
                        size_t address,
                        struct UctMemoryInfo *memory,
                        struct UctOutput reason);
  // Makes a dma-buf of `span`.
  UctStatus (*export_dmabuf)(UctThis,
                             struct UctSpan span,
                             int32_t *descriptor,
                             uint64_t *offset,
                             struct UctOutput reason);
  // Allocates on `device`, or on the default device if that is -1.
  UctStatus (*allocate)(UctThis,
                        UctMemoryKind,
                        int32_t device,
                        size_t length,
                        struct UctMemoryInfo*,
                        struct UctOutput reason);
  // Frees what `allocate` returned.
  void (*free)(UctThis, const struct UctMemoryInfo *memory);
  // Registers memory.
  UctStatus (*register_memory)(UctThis,
                               const struct UctRegister*,
                               struct UctRegistered*,
                               struct UctOutput key,
                               struct UctOutput reason);
  // Releases a registration.
  void (*deregister_memory)(UctThis, uint64_t handle);
  // Exports an allocation.
  UctStatus (*export_memory)(UctThis,
                             const struct UctMemoryInfo*,
                             struct UctOutput key,
                             int32_t *descriptor,
                             struct UctOutput reason);
  // Maps a peer's allocation for `device`, or for the exporter's device if that is -1.
  UctStatus (*import_memory)(UctThis,
                             UctBytes key,
                             int32_t descriptor,
                             int32_t device,
                             struct UctRegistered*,
                             struct UctOutput reason);
  // Releases a mapping.
  void (*unmap)(UctThis, uint64_t handle);
  // Whether `allocation_id` will find nothing until the process loads another library.
  bool (*is_dormant)(UctThis);
} UctDomainTable;

// Names a connection within its interface. Ids are small: the interface counts from 0, and may
// reuse an id once the caller has disconnected it.
typedef uint32_t UctConnectionId;

// What a transport learnt while it made a connection.
typedef struct UctLink {
  size_t size;
  // The peer's process id as this process sees it, or 0 if that is not known.
  uint32_t peer_pid;
  // The peer's IP address in network order, with an IPv4 one mapped into IPv6.
  uint8_t peer_ip[16];
  // The peer's port, or 0 if the connection has none. The address then means nothing.
  uint16_t peer_port;
} UctLink;

// The caller's name for an operation, handed back when it completes.
typedef uint64_t UctToken;
// Marks a message that is urgent and whose completion is not wanted. The transport need not
// report it, and does not hold it back beyond the next progress call.
#define UctToken_NONE 0

// A borrowed array. Text is UTF-8 with no terminator.
typedef struct UctArray_Span {
  // The first element; may be null if there is none.
  const struct UctSpan *data;
  // The number of elements.
  size_t count;
} UctArray_Span;

// What an interface reports during `progress`.
typedef struct UctEvents {
  // The size of this table.
  size_t size;
  // A connection is ready: one that the caller started, or else one that a peer did.
  void (*connected)(UctThis, UctConnectionId, const struct UctLink*);
  // A connection has ended, or could not be made.
  void (*closed)(UctThis, UctConnectionId, UctStatus, UctBytes reason);
  // A message has arrived. Returns whether more are wanted now.
  bool (*message)(UctThis, UctConnectionId, UctBytes message);
  // A descriptor has arrived.
  void (*descriptor)(UctThis, UctConnectionId, int32_t descriptor);
  // A bulk payload is arriving. Returns its token and sets `spans`, which are valid until the
  // next event, or returns 0 to have it discarded.
  UctToken (*place)(UctThis,
                    UctConnectionId,
                    UctBytes header,
                    size_t length,
                    struct UctArray_Span *spans);
  // A pending operation has ended, with status 0 or an error.
  void (*completed)(UctThis, UctToken, UctStatus, UctBytes reason);
} UctEvents;

// One run of a copy, put or get.
typedef struct UctPiece {
  // Where the bytes go: for a put, an address of the peer.
  uint64_t destination;
  // Where they come from: for a get, an address of the peer.
  uint64_t source;
  // How many there are; never 0.
  uint64_t length;
} UctPiece;

// A borrowed array. Text is UTF-8 with no terminator.
typedef struct UctArray_Piece {
  // The first element; may be null if there is none.
  const struct UctPiece *data;
  // The number of elements.
  size_t count;
} UctArray_Piece;

// A [`crate::Access`].
typedef struct UctAccess {
  // The size of this struct.
  size_t size;
  // The runs.
  struct UctArray_Piece pieces;
  // The handle of the local registration.
  uint64_t registration;
  // The key of the peer's registration.
  UctBytes key;
  // True for a put, false for a get.
  bool put;
} UctAccess;

// An atomic operation on 8 aligned bytes of a peer. Any other can be built from compare-and-swap.
typedef struct UctRemoteAtomic {
  // The peer's address.
  uint64_t address;
  // What to add, or to store.
  uint64_t operand;
  // What the word must hold for a compare-and-swap.
  uint64_t expected;
  // True for compare-and-swap, false for add.
  bool compare;
} UctRemoteAtomic;

// What holds for all the pieces of a device copy.
typedef uint32_t UctCopyFlags;
// The sources are host memory.
#define UctCopyFlags_FROM_HOST (uint32_t)1
// The destinations are host memory.
#define UctCopyFlags_TO_HOST (uint32_t)(1 << 1)
// A kernel can address every piece: host memory is pinned, and device memory is on the
// copying device with `MemoryFlags::KERNEL`, or was imported for that device.
#define UctCopyFlags_KERNEL (uint32_t)(1 << 2)
// Finish the copy before returning. Only then may host memory be pageable.
#define UctCopyFlags_WAIT (uint32_t)(1 << 3)

// The functions of an interface.
typedef struct UctInterfaceTable {
  // The size of this table.
  size_t size;
  // Closes the interface and its connections, and returns once it touches no memory.
  void (*close)(UctThis);
  // Writes its address.
  void (*address)(UctThis, struct UctOutput address);
  // Its wake-up descriptor, which it keeps, or -1.
  int32_t (*descriptor)(UctThis);
  // Does the work that is ready. `context` is the first argument of each event.
  UctStatus (*progress)(UctThis,
                        bool signalled,
                        const struct UctEvents*,
                        UctThis context,
                        struct UctOutput reason);
  // Prepares for sleep; false if there is work to do first.
  bool (*arm)(UctThis);
  // Starts a connection.
  UctStatus (*connect)(UctThis,
                       UctBytes address,
                       const struct UctLink*,
                       UctConnectionId*,
                       struct UctOutput reason);
  // Ends a connection, and returns once its operations touch no memory.
  void (*disconnect)(UctThis, UctConnectionId);
  // Sends a message.
  UctStatus (*send)(UctThis,
                    UctConnectionId,
                    UctBytes header,
                    UctBytes payload,
                    UctToken,
                    struct UctOutput reason);
  // Sends a descriptor.
  UctStatus (*send_descriptor)(UctThis, UctConnectionId, int32_t descriptor, struct UctOutput reason);
  // Sends a bulk payload.
  UctStatus (*send_bulk)(UctThis,
                         UctConnectionId,
                         UctBytes header,
                         struct UctArray_Span payload,
                         UctToken,
                         struct UctOutput reason);
  // Puts or gets.
  UctStatus (*access)(UctThis,
                      UctConnectionId,
                      const struct UctAccess*,
                      UctToken,
                      struct UctOutput reason);
  // Runs an atomic.
  UctStatus (*atomic)(UctThis,
                      UctConnectionId,
                      const struct UctRemoteAtomic*,
                      UctBytes key,
                      uint64_t *fetched,
                      UctToken,
                      struct UctOutput reason);
  // Copies with a device.
  UctStatus (*copy)(UctThis,
                    uint32_t device,
                    struct UctArray_Piece,
                    UctCopyFlags,
                    UctToken,
                    struct UctOutput reason);
  // Completes after the application's stream, or its event if `is_event`.
  UctStatus (*follow)(UctThis, size_t handle, bool is_event, UctToken, struct UctOutput reason);
  // Lets held-back messages go, with no events; false if that takes `progress`.
  bool (*flush)(UctThis);
  // Writes its address for peers that come to one IP address, of 4 or 16 bytes in network order.
  void (*address_at)(UctThis, UctBytes ip, struct UctOutput address);
  // As `follow`, for an operation on some memory. `handle` is null if only the memory's queued
  // copies are to be waited for.
  UctStatus (*follow_for)(UctThis,
                          const struct UctMemoryInfo*,
                          const size_t *handle,
                          bool is_event,
                          UctToken,
                          struct UctOutput reason);
  // As `send`, for a payload that others may write meanwhile. If null, `send` is given a copy.
  UctStatus (*send_volatile)(UctThis,
                             UctConnectionId,
                             UctBytes header,
                             UctBytes payload,
                             UctToken,
                             struct UctOutput reason);
  // Sends the two header words and the payload as one message that is complete on return, or
  // gives false and takes nothing. Others may write the payload meanwhile.
  bool (*send_short)(UctThis, UctConnectionId, uint64_t first, uint64_t second, UctBytes payload);
  // A count that changes when the peer's process shows life on a connection.
  uint64_t (*bytes_moved)(UctThis, UctConnectionId);
  // Writes, as text, what a connection that is not ready has tried.
  void (*describe_attempt)(UctThis, UctConnectionId, struct UctOutput text);
  // Treats a copy of a socket that a listener has accepted as a caller at its own port.
  void (*accept_socket)(UctThis, int32_t socket);
  // As `connect`, with a socket that has reached the peer's listener as one more route. The listener
  // has said `preamble` bytes on it, as it would on a new one.
  UctStatus (*connect_with_socket)(UctThis,
                                   UctBytes address,
                                   int32_t socket,
                                   size_t preamble,
                                   UctConnectionId*,
                                   struct UctOutput reason);
} UctInterfaceTable;

// One transport.
typedef struct UctComponent {
  // The size of this table.
  size_t size;
  // Its name in `UCX_TLS`.
  UctBytes name;
  // Lists its settings.
  void (*settings)(struct UctVisitor_Setting visitor);
  // Opens a domain.
  UctStatus (*open)(const struct UctServices *services, UctThis *domain, struct UctOutput reason);
  // The functions of its domains.
  const struct UctDomainTable *domain;
  // The functions of its interfaces, or null.
  const struct UctInterfaceTable *interface;
} UctComponent;

// A borrowed array. Text is UTF-8 with no terminator.
typedef struct UctArray_Component {
  // The first element; may be null if there is none.
  const struct UctComponent *const *data;
  // The number of elements.
  size_t count;
} UctArray_Component;

// The program's logger.
typedef struct UctLogger {
  // The size of this table.
  size_t size;
  // Logs a line, at a level from 1 for error to 5 for trace.
  void (*log)(uint32_t level, UctBytes target, UctBytes message);
} UctLogger;

// What a module exports.
typedef struct UctModule {
  // The size of this table.
  size_t size;
  // [`super::MAJOR_VERSION`], as the module knew it.
  uint32_t major_version;
  // Its components, which live for ever.
  struct UctArray_Component components;
  // Hands a loaded module the program's logger, which lives for ever, and the most verbose
  // level that is wanted, from 0 for none to 5 for trace. It may be called again.
  void (*set_logger)(const struct UctLogger *logger, uint32_t level);
} UctModule;

#endif  /* UCXIDE_UCT_H */
