// tsx starts by listening on a socket, which the agents' sandboxes refuse. Only its watch mode needs that socket,
// so this makes it believe that it is listening. Opening sockets instead would also open Docker's.
const { Server } = require("node:net");

const listen = Server.prototype.listen;
Object.assign(Server.prototype, {
  /** @param {any[]} args */
  listen(...args) {
    const [path, onListening] = args;
    if (typeof path !== "string" || !/\/tsx-[^/]+\/\d+\.pipe$/.test(path)) {
      return Reflect.apply(listen, this, args);
    }
    setImmediate(onListening);
    return this;
  },
});
