# docs/containers.md says how to run this image.
FROM node:22-bookworm-slim AS build
WORKDIR /opt/stampgate
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY src src
RUN npm run build && npm prune --omit=dev --ignore-scripts && chmod +x dist/cli/stampgate.js dist/cli/verify-chain.js

FROM node:22-bookworm-slim
WORKDIR /opt/stampgate
COPY LICENSE package.json ./
COPY --from=build /opt/stampgate/node_modules node_modules
COPY --from=build /opt/stampgate/dist dist
RUN ln -s /opt/stampgate/dist/cli/stampgate.js /usr/local/bin/stampgate \
  && ln -s /opt/stampgate/dist/cli/verify-chain.js /usr/local/bin/verify-chain \
  && install -d -o 1000 -g 1000 -m 750 /var/lib/stampgate /var/lib/stampgate-journal

# The base image's user `node`, by number so that Kubernetes can tell that it is not root.
USER 1000:1000
# The gateway's folder. Mount it here. If that mount is read-only, also mount a volume at /var/lib/stampgate-journal,
# and set STAMPGATE_JOURNAL to a file in it.
WORKDIR /var/lib/stampgate
EXPOSE 8787
ENTRYPOINT ["stampgate"]
CMD ["serve"]
